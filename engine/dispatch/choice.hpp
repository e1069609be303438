#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/flat_network.hpp"
#include "flatnet/schedule.hpp"

/// `auto` estimates a job's time on each device from their properties. It reads no clock and remembers no
/// earlier job, so the same job goes to the same device.
namespace flatnet {

/// How a network will be used.
struct Usage {
  /// The calls that are expected of a caller who does not say.
  static constexpr double many_calls = 1000;

  std::size_t rows = 1;  ///< In each call or training step.
  double calls = 1;
  bool training = false;
  std::size_t data_rows =
      0;  ///< Of a data set, which goes to the device once. Without one, every call's rows do.
  std::size_t members = 1;
  bool sparse = false;
};

/// A usage in the terms that a device's time follows.
struct Work {
  Work(const FlatNetwork& network, const Usage& usage);

  DType type;
  double calls;
  double flops;  ///< Of each call, like the next three.
  double cells;  ///< The sums that can run side by side.
  double launches = 0;
  double bytes = 0;    ///< To and from the device.
  double first_bytes;  ///< To the device, once.
  double largest_buffer;
  double data_bytes;
  double scratch_bytes;  ///< With the weights and their state.
};

/// The GPUs that would finish sooner than the host, the soonest first.
std::vector<std::size_t> faster_gpus(const DeviceInfo& host, std::span<const DeviceInfo> devices,
                                     const Work& work);
/// Whether any GPU could, which is asked before a driver is loaded.
bool may_repay_gpu(const DeviceInfo& host, const Work& work);
/// Whether `a` is the better device for work that is not known.
bool is_better(const DeviceInfo& a, const DeviceInfo& b);

/// Resolves `auto`. It passes over a GPU that is busy or full.
Device choose_device(const FlatNetwork& network, const Schedule& schedule, const Usage& usage);

/// `auto` evaluates fewer rows than this on the host, whatever devices there are. It starts no driver.
std::size_t rows_kept_on_host(const FlatNetwork& network, const Schedule& schedule);

}  // namespace flatnet
