// `Device`: lists the host and the OpenCL devices, and finds the back end for a device's name.
#include <algorithm>
#include <array>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "dispatch/choice.hpp"
#include "host/host.hpp"
#include "opencl/loop_guard.hpp"
#include "opencl/opencl.hpp"
#include "opencl/process.hpp"

namespace flatnet {
namespace {

std::string available() {
  if (opencl::backends().empty()) {
    return "no OpenCL platform offers a device here; install your GPU's OpenCL driver, or PoCL for the CPU "
           "(Debian: pocl-opencl-icd), or use the device 'host'. PoCL offers none unless it can write to "
           "your home folder or to POCL_CACHE_DIR";
  }
  std::string text = "the devices are host";
  for (const auto& backend : opencl::backends())
    text += fmt::format(", {} ({})", backend->info().id, to_string(backend->info().kind));
  return text;
}

/// Returns the best OpenCL device that matches, or null if none does.
template <class Matches>
std::shared_ptr<Backend> best_backend(const Matches& matches) {
  std::shared_ptr<Backend> best;
  for (const auto& backend : opencl::backends()) {
    if ((!best || is_better(backend->info(), best->info())) && matches(*backend)) best = backend;
  }
  return best;
}

bool is_free_gpu(Backend& backend) {
  try {
    return backend.info().kind == DeviceKind::gpu && backend.allocate(1) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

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
  const std::shared_ptr<Backend> best = best_backend([&](const Backend& backend) {
    const DeviceInfo& info = backend.info();
    return (name == "opencl" && !opencl::cuts_loops(info)) || name == info.id ||
           (name == "gpu" && info.kind == DeviceKind::gpu);
  });
  if (!best) fail("there is no device {}: {}", quote(name), available());
  return Device(best);
}

std::shared_ptr<Backend> Device::backend() const {
  if (backend_) return backend_;
  if (opencl::is_inherited()) return host::backend();
  // The choice stands, so that all the tensors made on `auto` are on one device.
  static const auto& gpu = *new std::shared_ptr<Backend>(best_backend(is_free_gpu));
  return gpu ? gpu : host::backend();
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
