// The threads that help callers with their shares. Three rules make them good neighbours on a busy machine.
// A caller never waits for a worker that has not started, but takes that share back. A worker without work
// gives way to any other thread, and soon sleeps. And a job wakes only as many workers as it has shares for.
#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <deque>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include <hwy/cache_control.h>
#include "core/float_environment.hpp"
#include "core/no_cancellation.hpp"
#include "host/cores.hpp"
#include "host/threads.hpp"

namespace flatnet::host {
namespace {

using namespace std::chrono_literals;

/// The gaps within a training step are shorter than this, so they cost no system call.
constexpr auto longest_spin = 5us;
/// Waking a sleeper takes tens of microseconds. For this long a thread stays awake, if no other wants its
/// core.
constexpr auto longest_watch = 200us;

/// False if `is_ready` did not come true soon.
template <class Condition>
bool watch_for(const Condition& is_ready) {
  using Clock = std::chrono::steady_clock;
  if (is_ready()) return true;
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; waited < longest_watch; waited = Clock::now() - start) {
    if (waited > longest_spin) sched_yield();
    for (int turn = 0; turn < 8; ++turn) {
      if (is_ready()) return true;
      hwy::Pause();
    }
  }
  return false;
}

class Semaphore {
 public:
  Semaphore() { sem_init(&count_, 0, 0); }
  void post() { sem_post(&count_); }
  void wait() {
    // A signal's handler cuts the wait short.
    while (sem_wait(&count_) != 0) continue;
  }

 private:
  sem_t count_{};
};

class Worker;

/// One call of `in_parallel`. It lives on its caller's stack.
struct Task {
  ShareFunction work;
  std::size_t shares;
  const Cores& cores;
  std::size_t vacancies;   ///< How many more workers it may have.
  Worker* crew = nullptr;  ///< The first of a list.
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

/// A thread that starts here never runs the program's signal handlers, nor takes a signal from its `sigwait`.
template <class Function>
void start_without_signals(const Function& function) {
  struct Mask {
    sigset_t callers{};
    ~Mask() { pthread_sigmask(SIG_SETMASK, &callers, nullptr); }
  } mask;
  sigset_t blocked{};
  sigfillset(&blocked);
  for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &mask.callers);
  std::thread(function).detach();
}

class Worker {
 public:
  Worker() {
    start_without_signals([this] { serve(); });
  }

  void offer(Task& task, std::size_t share) {
    mailbox_.task = &task;
    mailbox_.share = share;
    if (mailbox_.state.exchange(State::offered) == State::asleep) offered_.post();
  }

  /// Runs its share on the calling thread, if it has not begun.
  void take_back() {
    if (mailbox_.state == State::offered && change(State::offered, State::idle))
      mailbox_.task->run_from(mailbox_.share);
  }

  void await() {
    if (!watch_for([&] { return mailbox_.state != State::running; }) &&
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
    pthread_setname_np(pthread_self(), "flatnet");
    const DefaultFloats floats;
    CoreSet own;
    for (;;) {
      if (!watch_for([&] { return mailbox_.state == State::offered; }) && change(State::idle, State::asleep))
        offered_.wait();
      if (!change(State::offered, State::running)) continue;
      // It runs where its caller may, not where the thread that started it did.
      if (const CoreSet& allowed = mailbox_.task->cores.allowed; own != allowed) {
        own = allowed;
        own.bind();
      }
      mailbox_.task->run_from(mailbox_.share);
      if (mailbox_.state.exchange(State::idle) == State::awaited) finished_.post();
    }
  }

  Mailbox mailbox_;
  Semaphore offered_;
  Semaphore finished_;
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
  // Hired in order, a worker gets the same share in every step, and finds its data in its cache.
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

  /// False if the system allows no more threads. The callers then do the work themselves.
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
  std::vector<Task*> open_;  ///< Those that would still take a worker who comes free.
  std::size_t at_work_ = 0;  ///< Callers and hired workers.
};

/// A pool is never destroyed, since static objects may compute at exit. A forked child has none of its
/// parent's threads, so it starts with a new one.
WorkerPool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new WorkerPool(pool); });
  return new WorkerPool;
}();

}  // namespace

void run_shares(std::size_t shares, ShareFunction work) {
  // The workers use this stack, and waiting for them is a cancellation point.
  const NoCancellation whole;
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
