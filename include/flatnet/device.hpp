#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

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
  std::size_t buffer_bytes = 0;  ///< The largest single buffer.
  std::size_t local_bytes = 0;   ///< A work-group's own memory.
  std::size_t work_group_size = 1;
  std::size_t vector_bytes = 16;
  bool float64 = true;
};

/// Caps on what flatnet asks of a device. 0 keeps the device's own limit.
struct DeviceLimits {
  std::size_t buffer_bytes = 0;
  std::size_t work_group_size = 0;
};

/// Totals since the process began.
struct DeviceCounters {
  std::uint64_t allocations = 0;
  std::uint64_t builds = 0;
  std::uint64_t launches = 0;
};

/// A handle to the host, to an OpenCL device, or to the choice between them (`auto`, the default).
class Device {
 public:
  Device() = default;
  explicit Device(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  /// `auto`, `host`, `gpu`, `opencl` (the best OpenCL device) or an id such as `opencl:0`.
  static Device named(std::string_view name);
  static Device host();
  /// The host, then every OpenCL device.
  static std::vector<Device> all();

  [[nodiscard]] bool is_auto() const { return backend_ == nullptr; }
  /// The calls below treat `auto` as the device that it prefers for large work.
  [[nodiscard]] const DeviceInfo& info() const;
  [[nodiscard]] DeviceCounters counters() const;
  [[nodiscard]] Device with_limits(const DeviceLimits& limits) const;  ///< Only the result has them.
  /// Waits for the work queued so far. Reading a result waits by itself.
  void finish() const;

  /// For the engine's own use.
  [[nodiscard]] std::shared_ptr<Backend> backend() const;

 private:
  std::shared_ptr<Backend> backend_;
};

std::string_view to_string(DeviceKind kind);

}  // namespace flatnet
