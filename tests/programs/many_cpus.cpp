// Stands in for a kernel that could have 4,096 CPUs, and that lets this process use three of them.
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <thread>

#include "core/platform/process.hpp"
#include "host/cores.hpp"
#include "host/threads.hpp"

namespace {

constexpr std::size_t mask_bytes = 4096 / 8;
constexpr std::array<std::size_t, 3> allowed{5, 1024, 4095};
std::atomic<std::size_t> workers_bound = 0;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int sched_getaffinity(pid_t /*thread*/, std::size_t bytes, cpu_set_t* mask) noexcept {
  if (bytes < mask_bytes) {
    errno = EINVAL;
    return -1;
  }
  CPU_ZERO_S(bytes, mask);
  for (const std::size_t core : allowed) CPU_SET_S(core, bytes, mask);
  return 0;
}

extern "C" int sched_setaffinity(pid_t /*thread*/, std::size_t bytes, const cpu_set_t* mask) noexcept {
  const auto is_in_mask = [&](std::size_t core) { return CPU_ISSET_S(core, bytes, mask); };
  if (CPU_COUNT_S(bytes, mask) == 3 && std::ranges::all_of(allowed, is_in_mask)) ++workers_bound;
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main() {
  using namespace flatnet;
  host::choose_threads(0);
  const std::size_t threads = thread_count();
  // Each share waits for the others, so each has a thread of its own.
  std::atomic<std::size_t> arrived = 0;
  host::in_parallel(threads, [&](host::Share) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
  });
  std::printf("%zu threads, %zu workers bound\n", threads, workers_bound.load());
  return threads == std::min(allowed.size(), platform::process_limits().cores) && workers_bound == threads - 1
             ? 0
             : 1;
}
