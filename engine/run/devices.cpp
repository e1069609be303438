#include <algorithm>
#include <tuple>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "host/host.hpp"
#include "network/layers.hpp"
#include "opencl/loop_guard.hpp"
#include "opencl/opencl.hpp"
#include "opencl/process.hpp"
#include "run/choice.hpp"

namespace flatnet {
namespace {

/// About a millisecond on a few cores. Less does not repay a GPU's launches and transfers.
constexpr double gpu_flops = 2e8;

/// Larger is better. An integrated GPU reports many small compute units, so they are weighed by group size.
auto rank(const DeviceInfo& device) {
  constexpr std::array order{DeviceKind::simulator, DeviceKind::host, DeviceKind::cpu,
                             DeviceKind::accelerator, DeviceKind::gpu};
  return std::tuple(std::ranges::find(order, device.kind) - order.begin(),
                    device.compute_units * device.work_group_size);
}

std::vector<DeviceInfo> opencl_infos() {
  std::vector<DeviceInfo> infos;
  for (const auto& backend : opencl::backends()) infos.push_back(backend->info());
  return infos;
}

std::string available() {
  if (opencl::backends().empty()) {
    return "no OpenCL platform offers a device here; install your GPU's OpenCL driver, or PoCL for the CPU "
           "(Debian: pocl-opencl-icd), or use the device 'host'. PoCL offers none unless it can write to "
           "your home folder or to POCL_CACHE_DIR";
  }
  std::string text = "the devices are host";
  for (const DeviceInfo& info : opencl_infos())
    text += fmt::format(", {} ({})", info.id, to_string(info.kind));
  return text;
}

Device device_for(const Work& work) {
  if (work.flops < gpu_flops || opencl::is_inherited()) return Device::host();
  const std::optional<std::size_t> gpu = choose_gpu(opencl_infos(), work);
  return gpu ? Device(opencl::backends()[*gpu]) : Device::host();
}

bool needs_opencl(const Schedule& schedule) {
  return schedule.path == Path::table || schedule.style != Style::automatic ||
         schedule.products == Products::clblast;
}

}  // namespace

std::optional<std::size_t> choose_gpu(std::span<const DeviceInfo> devices, const Work& work) {
  std::optional<std::size_t> best;
  for (std::size_t i = 0; i < devices.size() && work.flops >= gpu_flops; ++i) {
    const DeviceInfo& device = devices[i];
    const bool able = device.kind == DeviceKind::gpu && (work.type != DType::f64 || device.float64) &&
                      work.largest_buffer <= device.buffer_bytes;
    if (able && (!best || rank(device) > rank(devices[*best]))) best = i;
  }
  return best;
}

std::size_t rows_kept_on_host(const FlatNetwork& network, const Schedule& schedule) {
  return needs_opencl(schedule) ? 0
                                : static_cast<std::size_t>(gpu_flops / std::max(1.0, weight_flops(network)));
}

Device choose_device(const FlatNetwork& network, const Schedule& schedule, std::size_t rows, bool training) {
  if (needs_opencl(schedule)) return Device::named("opencl");
  const std::size_t passes = training ? 3 : 1;
  return device_for({weight_flops(network) * static_cast<double>(passes) * static_cast<double>(rows),
                     network.precision, passes * network.weight_index.back() * size_of(network.precision)});
}

Device Device::host() { return Device(host::backend()); }

std::vector<Device> Device::all() {
  std::vector<Device> devices{host()};
  for (const auto& backend : opencl::backends()) devices.emplace_back(backend);
  return devices;
}

Device Device::named(std::string_view name) {
  if (name == "auto") return {};
  if (name == "host") return host();
  if (name != "gpu" && name != "opencl" && !name.starts_with("opencl:")) {
    fail("unknown device {}: use auto, host, gpu, opencl or an id such as opencl:0", quote(name));
  }
  std::shared_ptr<Backend> best;
  for (const auto& backend : opencl::backends()) {
    const DeviceInfo& info = backend->info();
    const bool matches = (name == "opencl" && !opencl::cuts_loops(info)) || name == info.id ||
                         (name == "gpu" && info.kind == DeviceKind::gpu);
    if (matches && (!best || rank(info) > rank(best->info()))) best = backend;
  }
  if (!best) fail("there is no device {}: {}", quote(name), available());
  return Device(best);
}

std::shared_ptr<Backend> Device::backend() const {
  return backend_ ? backend_ : device_for({gpu_flops}).backend_;
}

// Whatever `auto` prefers lives for ever, so the reference stays valid.
const DeviceInfo& Device::info() const { return backend()->current_info(); }

DeviceCounters Device::counters() const { return backend()->counters(); }

void Device::finish() const { backend()->finish(); }

Device Device::with_limits(const DeviceLimits& limits) const {
  DeviceInfo capped = info();
  if (limits.buffer_bytes != 0) capped.buffer_bytes = std::min(capped.buffer_bytes, limits.buffer_bytes);
  if (limits.work_group_size != 0)
    capped.work_group_size = std::min(capped.work_group_size, limits.work_group_size);
  return Device(backend()->with_info(capped));
}

std::string_view to_string(DeviceKind kind) {
  constexpr std::array<std::string_view, 5> names{"host", "cpu", "gpu", "accelerator", "simulator"};
  return names.at(static_cast<std::size_t>(kind));
}

}  // namespace flatnet
