// Finds out by trial whether a brief call is faster with other threads or without them.
//
// A call of some tens of microseconds takes half the time on two cores that share a cache. It may take longer
// than on one core if the cores lie on different chips, or if the worker has gone to sleep between calls.
// Neither can be known beforehand, and both change while a program runs. The results have the same bits either
// way.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>

#include "device/pipeline.hpp"
#include "flatnet/threads.hpp"

namespace flatnet::host {

/// Calls `work` once, on this thread alone if that has proved faster for calls of so many rows.
template <class Work>
void run_the_faster_way(SharingTimes& times, std::size_t rows, const Work& work) {
  // The first call of each kind finds its weights in another cache, so a trial takes the best of a few.
  constexpr std::size_t trial_calls = 3;
  constexpr std::size_t calls_between_trials = 256;
  if (times.rows != rows || times.calls == calls_between_trials) times = {rows, 0, {HUGE_VAL, HUGE_VAL}};
  const std::size_t call = times.calls++;
  const bool is_trial = call < 2 * trial_calls;
  const bool is_alone = is_trial ? call >= trial_calls : times.seconds[1] < times.seconds[0];
  const auto run = [&] {
    if (!is_alone) return work();
    const ThreadLimit alone(1);
    work();
  };
  if (!is_trial) return run();
  const auto start = std::chrono::steady_clock::now();
  run();
  double& best = times.seconds[is_alone ? 1 : 0];
  best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace flatnet::host
