// Finds how many threads the host may use, and on which cores.
#pragma once

#include <cstddef>

#include "core/platform/threads.hpp"
#include "flatnet/export.h"

namespace flatnet::host {

/// What the system and the user allow the calling thread's work, before any `ThreadLimit`.
struct Cores {
  platform::CoreSet allowed{};
  std::size_t threads = 1;
};

/// Returns what `cores_now` gave this thread at most a few milliseconds ago, which saves a system call.
const Cores& recent_cores();
/// Returns the thread's affinity. The number of threads follows from that and from the process's quota,
/// unless a number has been chosen.
FLATNET_INTERNAL const Cores& cores_now();

/// Returns the number from `choose_threads`, or else from `OMP_NUM_THREADS` as the library was loaded, or 0.
FLATNET_INTERNAL std::size_t chosen_threads();
FLATNET_INTERNAL void choose_threads(std::size_t threads);

}  // namespace flatnet::host
