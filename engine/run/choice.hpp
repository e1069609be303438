#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "flatnet/device.hpp"
#include "flatnet/flat_network.hpp"
#include "flatnet/schedule.hpp"

namespace flatnet {

/// What `auto` knows of a job.
struct Work {
  double flops = 0;  ///< Of one evaluation call or one training step.
  DType type = DType::f32;
  std::size_t largest_buffer = 0;
};

/// The best GPU among these devices for the work, or none if the host is the better choice.
std::optional<std::size_t> choose_gpu(std::span<const DeviceInfo> devices, const Work& work);

/// Resolves `auto` for so many rows at a time. It loads no OpenCL driver for small work.
Device choose_device(const FlatNetwork& network, const Schedule& schedule, std::size_t rows, bool training);

/// `auto` evaluates fewer rows than this on the host, whatever devices there are. It starts no driver.
std::size_t rows_kept_on_host(const FlatNetwork& network, const Schedule& schedule);

}  // namespace flatnet
