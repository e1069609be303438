#pragma once

#include <chrono>
#include <ctime>

namespace flatnet {

/// The time since boot, to a few milliseconds. It is cheap enough to read in every call.
inline std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace flatnet
