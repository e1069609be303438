// Which devices suit a job and its schedule. `auto` estimates the job's time on each device from the device's
// properties. It reads no clock and remembers no earlier job, so the same job goes to the same device.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/flat_network.hpp"
#include "flatnet/schedule.hpp"

namespace flatnet {

/// How a network will be used.
struct Usage {
  /// The number of calls that is assumed when the caller does not say.
  static constexpr double many_calls = 1000;

  std::size_t rows = 1;  ///< In each call or training step.
  double calls = 1;
  bool training = false;
  /// The rows of a data set that is copied to the device once. If 0, every call copies its own rows.
  std::size_t data_rows = 0;
  std::size_t members = 1;
  bool sparse = false;
  std::size_t terms = 0;  ///< The terms of an equation, each of which has a program of its own.
};

/// The quantities that decide how long a `Usage` takes on a device.
struct Work {
  Work(const FlatNetwork& network, const Usage& usage);

  DType type;
  double calls;
  double flops;     ///< This and the next three are for one call.
  double elements;  ///< The sums that can run side by side.
  double launches = 0;
  double bytes = 0;      ///< To and from the device.
  double first_bytes;    ///< To the device, once.
  double build_seconds;  ///< With NVIDIA's compiler.
  double largest_buffer;
  double data_bytes;
  double scratch_bytes;  ///< With the weights and their state.
};

/// Returns the indexes of the GPUs that would finish sooner than the host. Discrete GPUs come first, and then
/// the order is by speed.
std::vector<std::size_t> faster_gpus(const DeviceInfo& host, std::span<const DeviceInfo> devices,
                                     const Work& work);
/// Whether even the best GPU imaginable would beat the host. If not, no driver needs to be loaded.
bool may_repay_gpu(const DeviceInfo& host, const Work& work);
/// Whether `a` is the better device for work that is not known.
bool is_better(const DeviceInfo& a, const DeviceInfo& b);

/// Returns the device that `auto` stands for. It passes over a GPU that is busy or full.
FLATNET_INTERNAL Device choose_device(const FlatNetwork& network, const Schedule& schedule,
                                      const Usage& usage);

/// Returns a number of rows below which `auto` always evaluates on the host. It starts no driver.
std::size_t rows_kept_on_host(const FlatNetwork& network, const Schedule& schedule);

/// Throws if the schedule has a field that none of the devices can follow, or that its other fields leave
/// without effect.
void check_schedule_applies(const Schedule& schedule, std::span<const Device> devices);

}  // namespace flatnet
