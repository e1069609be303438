#include "host/cores.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <vector>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/platform/process.hpp"
#include "core/platform/time.hpp"
#include "flatnet/threads.hpp"

// flatnet links no OpenMP runtime, but obeys the settings of one that the program links. Without one, these
// functions are null.
extern "C" {
[[gnu::weak]] int omp_get_max_threads();
[[gnu::weak]] int omp_in_parallel();
[[gnu::weak]] int omp_get_num_places();
[[gnu::weak]] int omp_get_place_num_procs(int place);
[[gnu::weak]] void omp_get_place_proc_ids(int place, int* ids);
}

namespace flatnet::host {
namespace {

std::size_t threads_in_environment() {
  const char* const text = std::getenv("OMP_NUM_THREADS");
  return text == nullptr ? 0
                         : static_cast<std::size_t>(std::clamp<long>(std::atol(text), 0, limits::threads));
}

std::atomic<std::size_t> chosen{threads_in_environment()};

thread_local std::size_t scoped_limit = std::numeric_limits<std::size_t>::max();
thread_local Cores seen_cores;
thread_local std::chrono::nanoseconds seen_cores_expire{};

/// With `OMP_PROC_BIND` the main thread is bound to one core, though its loops may use all the places.
void add_openmp_places(platform::CoreSet& allowed) {
  for (int place = 0; omp_get_num_places != nullptr && place < omp_get_num_places(); ++place) {
    std::vector<int> ids(static_cast<std::size_t>(omp_get_place_num_procs(place)));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) allowed.add(static_cast<std::size_t>(id));
  }
}

}  // namespace

const Cores& cores_now() {
  seen_cores.allowed = platform::CoreSet::of_this_thread();
  add_openmp_places(seen_cores.allowed);
  seen_cores.threads = chosen;
  if (seen_cores.threads == 0)
    seen_cores.threads = std::clamp<std::size_t>(seen_cores.allowed.count(), 1,
                                                 std::min(platform::process_limits().cores, limits::threads));
  seen_cores_expire = platform::coarse_time() + std::chrono::milliseconds(1);
  return seen_cores;
}

const Cores& recent_cores() { return platform::coarse_time() < seen_cores_expire ? seen_cores : cores_now(); }

std::size_t chosen_threads() { return chosen; }

void choose_threads(std::size_t threads) {
  chosen = threads;
  cores_now();
}

}  // namespace flatnet::host

namespace flatnet {

std::size_t thread_count() {
  std::size_t limit = host::scoped_limit;
  // Inside the program's own parallel region the other cores have work already.
  if (omp_get_max_threads != nullptr)
    limit = std::min(limit, static_cast<std::size_t>(omp_in_parallel() != 0 ? 1 : omp_get_max_threads()));
  return limit == 1 ? 1 : std::min(limit, host::recent_cores().threads);
}

ThreadLimit::ThreadLimit(std::size_t most) : outer_(host::scoped_limit) {
  if (most == 0) fail("the thread limit is 0; it must be at least 1");
  host::scoped_limit = std::min(most, outer_);
}

ThreadLimit::~ThreadLimit() { host::scoped_limit = outer_; }

}  // namespace flatnet
