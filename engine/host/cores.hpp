#pragma once

#include <cstddef>

#include "core/core_set.hpp"

namespace flatnet::host {

/// What the system and the user allow the calling thread's work, before any passing limit.
struct Cores {
  CoreSet allowed{};
  std::size_t threads = 1;
};

/// At most a few milliseconds old, and otherwise as `cores_now`.
const Cores& recent_cores();
/// From the thread's affinity and the cgroup's quota, unless a number of threads has been chosen.
const Cores& cores_now();

/// The number that `OMP_NUM_THREADS` gave as the library was loaded, or that was chosen since; 0 for none.
std::size_t chosen_threads();
void choose_threads(std::size_t threads);

}  // namespace flatnet::host
