#include "opencl/process.hpp"

#include <pthread.h>

#include <atomic>
#include <map>
#include <mutex>

#include "flatnet/error.hpp"
#include "opencl/runtime.hpp"

namespace flatnet::opencl {
namespace {

std::atomic<bool> forked_since_start = false;

struct Drain {
  ~Drain() {
    for (const auto& runtime : Runtime::all()) {
      try {
        runtime->finish();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody is left to read the results.
      }
    }
  }
};

struct LiveRuntimes {
  std::mutex mutex;
  std::map<void*, std::weak_ptr<Runtime>> by_queue;
};

}  // namespace

void note_started() {
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { forked_since_start = true; });
}

bool is_inherited() { return forked_since_start; }

void drain_at_thread_exit() { thread_local const Drain drain; }

std::shared_ptr<Runtime> runtime_of_queue(void* queue,
                                          const std::function<std::shared_ptr<Runtime>()>& make) {
  static auto& live = *new LiveRuntimes;
  const std::scoped_lock lock(live.mutex);
  std::erase_if(live.by_queue, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Runtime> runtime = live.by_queue[queue].lock();
  if (!runtime) live.by_queue[queue] = runtime = make();
  return runtime;
}

}  // namespace flatnet::opencl
