// Finds out by trial whether a brief call is faster with other threads or without them.
//
// A call of some tens of microseconds takes half the time on two cores that share a cache. It may take longer
// than on one core if the cores lie on different chips, or if the worker has gone to sleep between calls.
// Neither can be known beforehand, and both change while a program runs. The results have the same bits
// either way.
#pragma once

#include <algorithm>
#include <chrono>

#include "device/pipeline.hpp"
#include "flatnet/threads.hpp"

namespace flatnet::host {

/// Calls `work` once, on this thread alone if that has proved faster for calls of so many rows.
template <class Work>
void run_the_faster_way(SharingTimes& times, std::size_t rows, const Work& work) {
  // A round has many calls in the present way, of which the last few are timed, and then a few in the other
  // way. The first of those find their weights in another cache, or the worker asleep, so only the best one
  // counts.
  constexpr std::size_t usual_calls = 96;
  constexpr std::size_t timed_calls = 4;
  const std::size_t trial_calls = times.is_alone ? 2 * timed_calls : timed_calls;
  if (times.rows != rows) times = {.rows = rows};
  const std::size_t call = times.calls++;
  const bool is_trial = call >= usual_calls;
  const auto run = [&] {
    if (times.is_alone == is_trial) return work();
    const ThreadLimit alone(1);
    work();
  };
  if (call + timed_calls < usual_calls) return run();
  const auto start = std::chrono::steady_clock::now();
  run();
  double& best = is_trial ? times.trial_seconds : times.usual_seconds;
  best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  if (times.calls >= usual_calls + trial_calls)
    times = {.rows = rows, .is_alone = times.is_alone != (times.trial_seconds < times.usual_seconds)};
}

}  // namespace flatnet::host
