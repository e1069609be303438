#include "opencl/process.hpp"

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "core/platform/process.hpp"
#include "core/platform/threads.hpp"
#include "flatnet/error.hpp"
#include "opencl/runtime.hpp"

namespace flatnet::opencl {
namespace {

std::atomic<bool> forked_since_start = false;

/// A new thread inherits the name of the thread that starts it. That tells the driver's threads from any that
/// the program starts meanwhile.
constexpr const char* driver_thread_name = "flatnet-opencl";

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
  static std::once_flag once;
  std::call_once(once, platform::on_fork, [] { forked_since_start = true; });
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

DriverThreads::DriverThreads() : callers_name_(platform::rename_thread(driver_thread_name)) {}

DriverThreads::~DriverThreads() { platform::rename_thread(callers_name_.c_str()); }

void DriverThreads::spread(std::size_t count) const {
  // Whoever sets PoCL's own variable has chosen already.
  if (std::getenv("POCL_AFFINITY") != nullptr) return;
  const auto allowed = platform::CoreSet::of_this_thread();
  std::vector<platform::ThreadId> threads = platform::other_threads_named(driver_thread_name);
  // A newer PoCL starts a thread for callbacks before its workers.
  if (threads.size() == count + 1) threads.erase(threads.begin());
  if (threads.size() != count || count != allowed.count()) return;
  for (const std::size_t core : allowed.members()) {
    platform::CoreSet own;
    own.add(core);
    own.bind(threads.back());
    threads.pop_back();
  }
}

}  // namespace flatnet::opencl
