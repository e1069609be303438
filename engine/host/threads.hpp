#pragma once

#include <omp.h>

#include <algorithm>
#include <cstddef>
#include <exception>

#include "flatnet/types.hpp"

namespace flatnet::host {

inline std::size_t thread_count() { return static_cast<std::size_t>(omp_get_max_threads()); }

/// How many threads so much work, counted in values touched, is worth.
inline std::size_t threads_for(std::size_t work) {
  return std::clamp<std::size_t>(work >> 15, 1, thread_count());
}

/// One of several equal parts of a job.
struct Share {
  std::size_t index = 0;
  std::size_t count = 1;

  /// Its part of `total` things, cut only at multiples of `step`.
  [[nodiscard]] Range of(std::size_t total, std::size_t step = 1) const {
    const std::size_t units = (total + step - 1) / step;
    const std::size_t start = std::min(total, units * index / count * step);
    return {start, std::min(total, units * (index + 1) / count * step) - start};
  }
};

/// Calls `work` once for each share. The result never depends on how many threads OpenMP grants.
template <class Work>
void in_parallel(std::size_t shares, const Work& work) {
  if (shares <= 1) {
    work(Share{});
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel for schedule(static)
  for (std::size_t index = 0; index < shares; ++index) {
    try {
      work(Share{index, shares});
    } catch (...) {
#pragma omp critical(flatnet_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace flatnet::host
