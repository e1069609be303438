#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include "support.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include "device/backend.hpp"

namespace support {
namespace {

std::vector<Way> on_opencl(const std::vector<std::pair<Schedule, std::string>>& schedules) {
  std::vector<Way> ways;
  for (const Device& device : opencl_devices()) {
    for (const auto& [schedule, name] : schedules)
      ways.push_back({device, schedule, device.info().id + " " + name});
  }
  return ways;
}

void compare(const Values& actual, const Values& expected, const std::function<double(double)>& bound) {
  REQUIRE(actual.size() == expected.size());
  const auto agree = [&](double got, double wanted) {
    if (std::isnan(wanted)) return std::isnan(got);
    return std::isinf(wanted) ? got == wanted : std::abs(got - wanted) <= bound(wanted);
  };
  const auto [got, wanted] = std::ranges::mismatch(actual, expected, agree);
  const bool all_agree = got == actual.end();
  const double first_got = all_agree ? 0 : *got;
  const double first_wanted = all_agree ? 0 : *wanted;
  CHECK_MESSAGE(all_agree, "at ", got - actual.begin(), " of ", actual.size(), ": ", first_got, " is ",
                first_got - first_wanted, " from ", first_wanted, "; the bound is ", bound(first_wanted));
}

}  // namespace

std::vector<Device> opencl_devices() {
  std::vector<Device> devices = Device::all();
  devices.erase(devices.begin());
  REQUIRE_MESSAGE(!devices.empty(), "these tests need an OpenCL device: install PoCL");
  return devices;
}

std::vector<Device> all_devices() {
  std::vector<Device> devices = opencl_devices();
  devices.insert(devices.begin(), Device::host());
  return devices;
}

Device posing_gpu(std::size_t units, std::size_t items, LocalMemory local) {
  const Device real = opencl_devices()[0];
  DeviceInfo info = real.info();
  info.kind = DeviceKind::gpu;
  info.compute_units = units;
  info.local_bytes = std::min(info.local_bytes, 128 * items);
  info.work_group_size = std::min(info.work_group_size, items);
  info.shared_memory = false;
  if (local == LocalMemory::none) info.core_local_bytes = 0;
  return Device(real.backend()->with_info(info));
}

bool supports(const Device& device, DType type) { return type == DType::f32 || device.info().float64; }

std::vector<Way> host_ways() {
  return {
      {Device::host(), {.path = Path::fused, .lanes = Lanes::rows}, "host fused, a row in each lane"},
      {Device::host(), {.path = Path::fused, .lanes = Lanes::units}, "host fused"},
      {Device::host(), {.path = Path::fused, .tile_rows = 5, .fuse = false}, "host unfused in small tiles"},
      {Device::host(), {.path = Path::layered}, "host layered"}};
}

std::vector<Way> table_ways() {
  return on_opencl({{{Path::table, Style::cpu}, "table, CPU schedule"},
                    {{Path::table, Style::gpu}, "table, GPU schedule"}});
}

std::vector<Way> generated_ways() {
  return on_opencl(
      {{{.path = Path::fused, .style = Style::cpu, .lanes = Lanes::units}, "fused, CPU schedule"},
       {{Path::fused, Style::gpu}, "fused, GPU schedule"},
       {{Path::layered, Style::cpu, Products::generated}, "layered, CPU schedule"},
       {{Path::layered, Style::gpu, Products::generated}, "layered, GPU schedule"},
       {{Path::layered, Style::gpu, Products::clblast}, "layered, CLBlast"},
       {{.path = Path::fused, .style = Style::cpu, .lanes = Lanes::rows}, "fused, a row in each lane"}});
}

std::vector<Way> all_ways() {
  std::vector<Way> ways = host_ways();
  for (const auto& more : {table_ways(), generated_ways()}) ways.insert(ways.end(), more.begin(), more.end());
  return ways;
}

std::vector<Way> default_ways() {
  std::vector<Way> ways;
  for (const Device& device : all_devices()) ways.push_back({device, {}, device.info().id});
  return ways;
}

void for_each_instruction_set(const std::function<void()>& body) {
  struct Reset {
    ~Reset() { hwy::SetSupportedTargetsForTest(0); }
  } const reset;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    INFO("instruction set ", std::string(hwy::TargetName(target)));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
}

Values Random::reals(std::size_t count, double low, double high, double zeros) {
  Values result(count);
  for (double& value : result) {
    value =
        chance(zeros) ? 0 : static_cast<float>(low + (high - low) * static_cast<double>(engine_()) * 0x1p-32);
  }
  return result;
}

Values Random::integers(std::size_t count, int largest) {
  Values result(count);
  for (double& value : result)
    value = static_cast<double>(between(0, 2 * static_cast<std::size_t>(largest))) - largest;
  return result;
}

Tensor tensor(const Values& values, Extent extent, DType type, const Device& device) {
  return Tensor::from(values, extent).to(type).to(device);
}

Values values(const Tensor& tensor) { return tensor.to_vector<double>(); }

Guarded::Guarded(const Values& values, Extent extent, DType type, const Device& device) {
  const Extent outer{extent.rows + 2, extent.columns + 3};
  whole = tensor(Values(outer.size(), nan), outer, type, device);
  view = whole.view({1, extent.rows}, {1, extent.columns});
  view.copy_from(tensor(values, extent, type));
}

void Guarded::check_intact() const {
  for (const Tensor& side : {whole.view({0, 1}), whole.view({whole.rows() - 1}), whole.view({}, {0, 1}),
                             whole.view({}, {whole.columns() - 2})}) {
    check_equal(values(side), Values(side.size(), nan));
  }
}

double tolerance(DType type) { return type == DType::f32 ? 0x1p-16 : 0x1p-45; }

void check_close(const Values& actual, const Values& expected, double share) {
  double largest = 0;
  for (const double value : expected)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  compare(actual, expected, [&](double) { return share * largest; });
}

void check_by_layer(const FlatNetwork& network, const Values& actual, const Values& expected, double share) {
  REQUIRE(actual.size() == network.weight_index.back());
  REQUIRE(expected.size() == actual.size());
  for (std::size_t layer = 1; layer < network.layers.size(); ++layer) {
    INFO("layer ", layer);
    const auto part = [&](const Values& all) {
      return Values(all.begin() + network.weight_index[layer], all.begin() + network.weight_index[layer + 1]);
    };
    check_close(part(actual), part(expected), share);
  }
}

void check_each(const Values& actual, const Values& expected, double share, double floor) {
  compare(actual, expected, [&](double wanted) { return share * std::abs(wanted) + floor; });
}

void check_error(const std::function<void()>& call, const std::vector<std::string>& parts) {
  try {
    call();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts)
      CHECK_MESSAGE(message.find(part) != std::string::npos, "'", part, "' is not in: ", message);
    return;
  }
  FAIL_CHECK("nothing was thrown");
}

Folder::Folder()
    : path_(std::filesystem::temp_directory_path() /
            ("flatnet-test-" + std::to_string(std::random_device()()))) {
  std::filesystem::create_directory(path_);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void Folder::write(const std::string& name, const std::string& bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
}

std::string Folder::read(const std::string& name) const {
  std::ifstream file(path_ / name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace support
