// The threads that help callers with their shares. Three rules make them good neighbours on a busy machine.
// A caller never waits for a worker that has not started, but takes that share back. A worker without work
// gives way to any other thread, and soon sleeps. And a job wakes only as many workers as it has shares for.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <hwy/cache_control.h>
#include "core/float_environment.hpp"
#include "core/platform/process.hpp"
#include "core/platform/signals.hpp"
#include "core/platform/threads.hpp"
#include "host/cores.hpp"
#include "host/threads.hpp"

namespace flatnet::host {
namespace {

using namespace std::chrono_literals;

/// The gaps within a training step are shorter than this, so they cost no system call.
constexpr auto longest_spin = 5us;
/// Waking a sleeper takes tens of microseconds. For this long a thread stays awake, if no other wants its
/// core.
constexpr auto longest_poll = 200us;

/// Polls `is_ready`, and returns false if it has not come true within `longest_poll`.
template <class Condition>
bool spin_until(const Condition& is_ready) {
  using Clock = std::chrono::steady_clock;
  if (is_ready()) return true;
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; waited < longest_poll; waited = Clock::now() - start) {
    if (waited > longest_spin) std::this_thread::yield();
    for (int look = 0; look < 8; ++look) {
      if (is_ready()) return true;
      hwy::Pause();
    }
  }
  return false;
}

class Worker;

/// One call of `in_parallel`. It lives on its caller's stack.
struct Task {
  ShareFunction work;
  std::size_t shares;
  const Cores& cores;
  std::size_t vacancies;   ///< How many more workers the task may have.
  Worker* crew = nullptr;  ///< The first of the workers that the task has, in a linked list.
  std::atomic<std::size_t> unclaimed = 1;
  std::atomic<bool> failed = false;
  std::exception_ptr failure{};

  /// Runs this share, and then any that nobody has claimed.
  void run_from(std::size_t index) {
    // Work that is shared out again from within a share stays on its thread.
    const ThreadLimit alone(1);
    for (; index < shares; index = unclaimed < shares ? unclaimed++ : shares) {
      try {
        work({index, shares});
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
  }
};

class Worker {
 public:
  Worker() {
    platform::start_without_signals([this] { serve(); });
  }

  void offer(Task& task, std::size_t share) {
    mailbox_.task = &task;
    mailbox_.share = share;
    if (mailbox_.state.exchange(State::offered) == State::asleep) offered_.post();
  }

  /// Runs the offered share on the calling thread, if the worker has not begun it.
  void take_back() {
    if (mailbox_.state == State::offered && change(State::offered, State::idle))
      mailbox_.task->run_from(mailbox_.share);
  }

  void await() {
    if (!spin_until([&] { return mailbox_.state != State::running; }) &&
        change(State::running, State::awaited))
      finished_.wait();
  }

  /// The pool's mutex guards these two.
  bool hired = false;
  Worker* next_in_crew = nullptr;

 private:
  enum class State : std::uint8_t { idle, asleep, offered, running, awaited };

  /// In a cache line of its own, since the worker watches it.
  struct alignas(64) Mailbox {
    std::atomic<State> state = State::idle;
    Task* task = nullptr;
    std::size_t share = 0;
  };

  bool change(State from, State to) { return mailbox_.state.compare_exchange_strong(from, to); }

  [[noreturn]] void serve() {
    platform::rename_thread("flatnet");
    const DefaultFloats floats;
    platform::CoreSet own;
    for (;;) {
      if (!spin_until([&] { return mailbox_.state == State::offered; }) && change(State::idle, State::asleep))
        offered_.wait();
      if (!change(State::offered, State::running)) continue;
      // A worker runs on its current caller's cores, and not on those of the thread that started it.
      if (const platform::CoreSet& allowed = mailbox_.task->cores.allowed; own != allowed) {
        own = allowed;
        own.bind();
      }
      mailbox_.task->run_from(mailbox_.share);
      if (mailbox_.state.exchange(State::idle) == State::awaited) finished_.post();
    }
  }

  Mailbox mailbox_;
  platform::Semaphore offered_;
  platform::Semaphore finished_;
};

/// All callers share the workers, so that together they have no more threads at work than there are cores.
class WorkerPool {
 public:
  explicit WorkerPool(const WorkerPool* inherited = nullptr) : inherited_(inherited) {}

  void run(Task& task) {
    {
      const std::scoped_lock lock(mutex_);
      open_.push_back(&task);
      ++at_work_;
      staff(task);
    }
    task.run_from(0);
    {
      const std::scoped_lock lock(mutex_);
      std::erase(open_, &task);
    }
    for (Worker* worker = task.crew; worker != nullptr; worker = worker->next_in_crew) worker->take_back();
    for (Worker* worker = task.crew; worker != nullptr; worker = worker->next_in_crew) worker->await();

    const std::scoped_lock lock(mutex_);
    --at_work_;
    for (Worker* worker = task.crew; worker != nullptr; worker = worker->next_in_crew) {
      worker->hired = false;
      --at_work_;
    }
    for (Task* waiting : open_) staff(*waiting);
  }

 private:
  /// Offers shares of the task to free workers. They are hired in order, so a worker gets the same share in
  /// every training step, and finds its data in its cache.
  void staff(Task& task) {
    for (std::size_t index = 0; task.vacancies > 0 && at_work_ < task.cores.threads; ++index) {
      if (index == workers_.size() && !grow()) return;
      Worker& worker = workers_[index];
      if (worker.hired) continue;
      const std::size_t share = task.unclaimed++;
      if (share >= task.shares) return;
      worker.hired = true;
      worker.next_in_crew = std::exchange(task.crew, &worker);
      --task.vacancies;
      ++at_work_;
      worker.offer(task, share);
    }
  }

  /// Adds a worker, or returns false if the system allows no more threads. The callers then do the work
  /// themselves.
  bool grow() try {
    workers_.emplace_back();
    return true;
  } catch (const std::exception&) {
    return false;
  }

  /// A forked child can neither use nor destroy its parent's pool, and a leak checker must still find it.
  [[maybe_unused]] const WorkerPool* inherited_;
  std::mutex mutex_;
  std::deque<Worker> workers_;
  std::vector<Task*> open_;  ///< The tasks that would still take a worker that comes free.
  std::size_t at_work_ = 0;  ///< Callers and hired workers.
};

/// A pool is never destroyed, since static objects may compute at exit. A forked child has none of its
/// parent's threads, so it starts with a new one.
WorkerPool* pool = [] {
  platform::on_fork([] { pool = new WorkerPool(pool); });
  return new WorkerPool;
}();

}  // namespace

void run_shares(std::size_t shares, ShareFunction work) {
  // The workers use this stack, and waiting for them is a cancellation point.
  const platform::NoCancellation whole;
  const std::size_t threads = std::min(shares, thread_count());
  // A copy, since the workers read it while this thread may look at its cores again.
  const Cores cores = threads > 1 ? recent_cores() : Cores{};
  Task task{work, shares, cores, threads - 1};
  if (threads > 1) {
    pool->run(task);
  } else {
    task.run_from(0);
  }
  if (task.failure) std::rethrow_exception(task.failure);
}

}  // namespace flatnet::host
