// Cuts a job into shares, and runs them on the host's threads. The threads themselves are in workers.cpp.
#pragma once

#include <algorithm>
#include <cstddef>

#include "flatnet/threads.hpp"
#include "flatnet/types.hpp"

namespace flatnet::host {

/// Returns `wanted`, but at least 1 and at most the number of threads that the caller may use.
inline std::size_t threads_up_to(std::size_t wanted) {
  return wanted <= 1 ? 1 : std::min(wanted, thread_count());
}

/// Returns how many threads are worth using for a job that touches `work` elements.
inline std::size_t threads_for(std::size_t work) { return threads_up_to(work >> 15); }

/// One of several equal parts of a job.
struct Share {
  std::size_t index = 0;
  std::size_t count = 1;

  /// Returns this share's part of `total` things, cut only at multiples of `step`.
  [[nodiscard]] Range of(std::size_t total, std::size_t step = 1) const {
    const std::size_t units = (total + step - 1) / step;
    const std::size_t start = std::min(total, units * index / count * step);
    return {start, std::min(total, units * (index + 1) / count * step) - start};
  }
};

/// Refers to a function of a share, and allocates nothing.
struct ShareFunction {
  const void* object;
  void (*call)(const void* object, Share share);

  void operator()(Share share) const { call(object, share); }
};

FLATNET_INTERNAL void run_shares(std::size_t shares, ShareFunction work);

/// Calls `work` once for each share, on this thread and on any workers that are free. One thread may get
/// several shares, so no share may wait for another.
template <class Work>
void in_parallel(std::size_t shares, const Work& work) {
  if (shares <= 1) return work(Share{});
  run_shares(shares,
             {&work, [](const void* object, Share share) { (*static_cast<const Work*>(object))(share); }});
}

}  // namespace flatnet::host
