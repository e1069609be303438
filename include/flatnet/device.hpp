// The devices that flatnet computes on: the host's own CPU code, and any OpenCL device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flatnet/export.h"

namespace flatnet {

class Backend;

/// `host` is flatnet's own SIMD code; the others are OpenCL devices.
enum class DeviceKind : std::uint8_t { host, cpu, gpu, accelerator, simulator };

struct DeviceInfo {
  std::string id{};  ///< For `Device::named`.
  std::string name{};
  std::string driver{};
  DeviceKind kind = DeviceKind::host;
  std::size_t compute_units = 1;
  std::size_t memory_bytes = 0;
  std::size_t buffer_bytes = 0;     ///< The largest single buffer.
  std::size_t local_bytes = 0;      ///< A work-group's own memory.
  std::size_t work_group_size = 1;  ///< The most work-items in a group.
  std::size_t vector_bytes = 16;    ///< The size of a native vector.
  bool float64 = true;
  bool shared_memory = false;  ///< It works in the host's memory, as a CPU or an integrated GPU does.
  bool sub_groups = false;     ///< Neighbouring work-items can exchange values without local memory.
  /// Estimates of a GPU's operations a second, in float32 and float64.
  double peak_flops = 0;
  double peak_flops64 = 0;
  /// The compute units that make up one of a GPU's cores, which runs whole work-groups. Intel counts its
  /// execution units, where the other vendors count cores.
  std::size_t units_per_core = 1;
  /// The local memory that all the groups on a core share. It is 0 if local memory is just global memory.
  std::size_t core_local_bytes = std::size_t{96} << 10;
  /// The 32-bit registers that a work-item may take, so that none is spilled and two groups share a core.
  std::size_t item_registers = 128;
  double build_slowness = 1;  ///< An estimate of its compiler's time, as a multiple of NVIDIA's.
};

/// Caps on what flatnet asks of a device. 0 keeps the device's own limit.
struct DeviceLimits {
  std::size_t buffer_bytes = 0;
  std::size_t work_group_size = 0;
};

/// A device's totals so far, over all handles and threads. The host counts only allocations.
struct DeviceCounters {
  std::uint64_t allocations = 0;
  std::uint64_t builds = 0;
  std::uint64_t launches = 0;
};

/// A handle to the host, to an OpenCL device, or to the choice between them (`auto`, the default).
/// Copies share the device and its one queue. Any number of threads may use it at once.
class FLATNET_API Device {
 public:
  Device() = default;
  explicit Device(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  /// `auto`, `host`, `gpu`, `opencl` (the best OpenCL device) or an id such as `opencl:0`. Throws if
  /// there is no such device.
  static Device named(std::string_view name);
  static Device host();
  /// The host, then every OpenCL device.
  static std::vector<Device> all();

  [[nodiscard]] bool is_auto() const { return backend_ == nullptr; }
  /// The calls below treat `auto` as the best GPU, or else the host. Finding it loads the OpenCL drivers.
  [[nodiscard]] const DeviceInfo& info() const;
  [[nodiscard]] DeviceCounters counters() const;
  /// Another handle to the same device and memory. Only work that is given that handle keeps to the limits.
  [[nodiscard]] Device with_limits(const DeviceLimits& limits) const;
  /// Waits for the work queued so far. Reading a result waits by itself.
  void finish() const;

  /// For the engine's own use.
  [[nodiscard]] std::shared_ptr<Backend> backend() const;

 private:
  std::shared_ptr<Backend> backend_;
};

FLATNET_API std::string_view to_string(DeviceKind kind);

}  // namespace flatnet
