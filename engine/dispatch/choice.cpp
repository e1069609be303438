#include "dispatch/choice.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <tuple>

#include "core/basics.hpp"
#include "network/layers.hpp"
#include "opencl/opencl.hpp"
#include "opencl/process.hpp"
#include "optimize/option_use.hpp"
#include "schedule/step.hpp"
#include "schedule/thresholds.hpp"
#include "schedule/tuning.hpp"

namespace flatnet {
namespace {

// No GPU has confirmed these estimates. Each leans towards the host.

/// Loading a driver, making a context and building the small programs that every job has.
constexpr double start_seconds = 1;
constexpr double launch_seconds = 8e-6;
/// One core copies the rows into pinned memory, which is slower than the bus.
constexpr double transfer_rate = 10e9;
constexpr double gpu_share_of_peak = 0.35;
/// Two multiply-add pipes at 3 GHz, at the share of that peak which the host's kernels reach.
constexpr double lane_flops = 4 * 3e9 * 0.7;
/// The sums that keep one of a GPU's lanes busy.
constexpr double elements_for_lane = 16;
constexpr double gpu_lane_flops = 2 * 1.7e9;

double real(std::size_t count) { return static_cast<double>(count); }

/// Estimates the time to build a network's programs. A driver compiles each kind of layer once, however often
/// it repeats. The rates follow from the build times in docs/performance.md, for a core of half that speed.
double seconds_to_build(const FlatNetwork& network, const Usage& usage) {
  std::set<std::tuple<LayerKind, std::size_t, std::size_t>> kinds;
  double layers = 0;
  for (std::size_t index = 1; index < network.layers.size(); ++index) {
    const std::size_t weights = network.weight_index[index + 1] - network.weight_index[index];
    const bool is_new =
        kinds.emplace(network.layers[index].kind, network.layer_counts[index], weights).second;
    // A layer without weights mostly merges into a neighbour.
    if (is_new) layers += weights > 0 ? 1 : 0.25;
  }
  return layers * (usage.terms > 0 ? real(usage.terms) : usage.training ? 0.7 : 0.2);
}

double host_seconds(const DeviceInfo& host, const Work& work) {
  const double cores = std::clamp(work.flops / thresholds::thread_flops, 1.0, real(host.compute_units));
  return work.calls * work.flops / (cores * lane_flops * real(host.vector_bytes) / real(size_of(work.type)));
}

double gpu_seconds(const DeviceInfo& gpu, const Work& work) {
  const double peak = work.type == DType::f32 ? gpu.peak_flops : gpu.peak_flops64;
  if (peak == 0 || work.largest_buffer > real(gpu.buffer_bytes) ||
      work.scratch_bytes > real(gpu.memory_bytes))
    return std::numeric_limits<double>::infinity();
  const double filled = std::min(1.0, work.elements / (elements_for_lane * gpu.peak_flops / gpu_lane_flops));
  const double computing = work.launches * launch_seconds + work.flops / (gpu_share_of_peak * filled * peak);
  const double moving = gpu.shared_memory ? 0 : work.bytes / transfer_rate;
  return start_seconds + gpu.build_slowness * work.build_seconds + work.first_bytes / transfer_rate +
         work.calls * std::max(computing, moving);
}

/// Whether the GPU can take the work now. This allocates and touches the memory, because a driver reports a
/// busy GPU only when asked for a context, and a full one only when memory is touched.
bool has_free_memory(Backend& gpu, const Work& work) {
  const DeviceInfo& info = gpu.info();
  // A larger data set stays on the host.
  const double data = work.data_bytes <= real(info.memory_bytes / 2) ? work.data_bytes : 0;
  std::vector<Buffer> buffers;
  try {
    for (auto left = static_cast<std::size_t>(work.scratch_bytes + data) / sizeof(float) + 1; left > 0;) {
      const std::size_t count = std::min(left, info.buffer_bytes / sizeof(float));
      gpu.zero(buffers.emplace_back().matrix(gpu, DType::f32, 1, count));
      left -= count;
    }
    gpu.finish();
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Whether only an OpenCL device can follow the schedule.
bool needs_opencl(const Schedule& schedule) {
  return schedule.path == Path::table || schedule.style != Style::automatic ||
         schedule.products == Products::clblast || schedule.group_size != 0 || schedule.slab_depth != 0 ||
         schedule.held_values != 0;
}

}  // namespace

Work::Work(const FlatNetwork& network, const Usage& usage) : type(network.precision), calls(usage.calls) {
  const double element = real(size_of(type));
  const double rows = real(usage.rows) * real(usage.members);
  const double passes = usage.training ? 3 : 1;
  const double weight_bytes = real(network.weight_index.back()) * real(usage.members) * element;
  const double row_bytes = real((usage.sparse ? 2 * typical_non_zeros : network.layer_counts.front()) +
                                network.layer_counts.back()) *
                           element;
  const std::size_t widest = std::ranges::max(std::span(network.layer_counts).subspan(usage.sparse ? 1 : 0));
  flops = passes * rows * weight_flops(network, usage.sparse);
  elements = rows * real(widest);
  launches = widest <= thresholds::fused_gpu_units ? passes : passes * real(network.layers.size());
  bytes = usage.data_rows == 0 ? rows * row_bytes : 0;
  data_bytes = real(usage.data_rows) * row_bytes;
  first_bytes = weight_bytes + data_bytes;
  build_seconds = seconds_to_build(network, usage);
  largest_buffer = passes * weight_bytes;
  // Training keeps three copies of the weights with their moments, and the gradient's.
  const double state =
      usage.training ? 10 * weight_bytes + real(thresholds::gradient_copy_bytes) : weight_bytes;
  scratch_bytes = state + std::min(real(thresholds::gpu_scratch_bytes),
                                   passes * rows * real(network.layer_index.back()) * element);
}

std::vector<std::size_t> faster_gpus(const DeviceInfo& host, std::span<const DeviceInfo> devices,
                                     const Work& work) {
  std::vector<std::size_t> faster;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    if (devices[i].kind == DeviceKind::gpu && gpu_seconds(devices[i], work) < host_seconds(host, work))
      faster.push_back(i);
  }
  // An integrated GPU shares its power and its memory's bandwidth with the host, which its properties do not
  // show.
  std::ranges::sort(faster, {}, [&](std::size_t i) {
    return std::tuple(devices[i].shared_memory, gpu_seconds(devices[i], work), i);
  });
  return faster;
}

bool may_repay_gpu(const DeviceInfo& host, const Work& work) {
  if (host_seconds(host, work) <= start_seconds) return false;
  const auto best = [](bool shared_memory, double peak) {
    return DeviceInfo{.kind = DeviceKind::gpu,
                      .memory_bytes = none,
                      .buffer_bytes = none,
                      .shared_memory = shared_memory,
                      .peak_flops = peak,
                      .peak_flops64 = peak / 2};
  };
  return !faster_gpus(host, std::array{best(false, 100e12), best(true, 5e12)}, work).empty();
}

bool is_better(const DeviceInfo& a, const DeviceInfo& b) {
  const auto rank = [](const DeviceInfo& device) {
    constexpr std::array order{DeviceKind::simulator, DeviceKind::host, DeviceKind::cpu,
                               DeviceKind::accelerator, DeviceKind::gpu};
    return std::tuple(std::ranges::find(order, device.kind) - order.begin(), !device.shared_memory,
                      device.peak_flops, device.compute_units * device.work_group_size);
  };
  return rank(a) > rank(b);
}

Device choose_device(const FlatNetwork& network, const Schedule& schedule, const Usage& usage) {
  if (needs_opencl(schedule)) return Device::named("opencl");
  const Work work(network, usage);
  const DeviceInfo host = Device::host().info();
  if (!may_repay_gpu(host, work) || opencl::is_inherited()) return Device::host();
  std::vector<DeviceInfo> devices;
  for (const auto& backend : opencl::backends()) devices.push_back(backend->info());
  for (const std::size_t gpu : faster_gpus(host, devices, work)) {
    if (has_free_memory(*opencl::backends()[gpu], work)) return Device(opencl::backends()[gpu]);
  }
  return Device::host();
}

std::size_t rows_kept_on_host(const FlatNetwork& network, const Schedule& schedule) {
  if (needs_opencl(schedule)) return 0;
  DeviceInfo one_core = Device::host().backend()->info();
  one_core.compute_units = 1;
  return static_cast<std::size_t>(start_seconds / std::max(1e-12, host_seconds(one_core, Work(network, {}))));
}

void check_schedule_applies(const Schedule& schedule, std::span<const Device> devices) {
  if (schedule == Schedule{}) return;
  bool opencl = false;
  bool gpu_style = false;
  bool cpu_style = false;
  for (const Device& given : devices) {
    // Unless the schedule needs OpenCL, `auto` may well choose the host.
    const Device device =
        !given.is_auto() ? given : Device::named(needs_opencl(schedule) ? "opencl" : "host");
    opencl |= device.info().kind != DeviceKind::host;
    (style_for(device.info(), schedule) == Style::gpu ? gpu_style : cpu_style) = true;
  }
  const char* const on_host = "it is for OpenCL devices, not for the host";
  refuse_if(!opencl && schedule.style == Style::gpu, "style", on_host);
  refuse_if(!opencl && schedule.products == Products::clblast, "products", on_host);
  const char* const for_groups = "it is for an OpenCL device with `style` gpu";
  refuse_if(!gpu_style && schedule.group_size != 0, "group_size", for_groups);
  refuse_if(!gpu_style && schedule.slab_depth != 0, "slab_depth", for_groups);
  refuse_if(!gpu_style && schedule.held_values != 0, "held_values", for_groups);
  refuse_if(!cpu_style && schedule.lanes == Lanes::rows, "lanes", "it is for the host, or for `style` cpu");
  const bool may_fuse =
      schedule.path == Path::fused || (schedule.path == Path::automatic && schedule.host_layers.empty() &&
                                       schedule.products != Products::clblast);
  refuse_if(!may_fuse && schedule.lanes == Lanes::rows, "lanes", "it is for the fused path");
  refuse_if(!may_fuse && schedule.tile_rows != 0, "tile_rows", "it is for the fused path");
  refuse_if(schedule.lanes == Lanes::rows && schedule.tile_rows != 0, "tile_rows",
            "with a row in each lane, the vectors' width decides the tile");
}

}  // namespace flatnet
