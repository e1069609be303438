// What flatnet needs of threads beyond the standard library: names, affinity, semaphores and cancellation.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "flatnet/export.h"

namespace flatnet::platform {

/// The system's number for a thread of this process.
using ThreadId = int;

/// Gives the calling thread a name of at most 15 characters, and returns its old name. The threads that it
/// starts inherit the name.
std::string rename_thread(const char* name);
/// Returns the threads of this process that have the name, oldest first, without the calling thread.
std::vector<ThreadId> other_threads_named(const char* name);

/// Returns the number of the machine's CPUs that are online, whether or not this process may use them.
FLATNET_INTERNAL std::size_t online_cores();

/// An affinity mask: a set of CPUs. It has a fixed size, so it can be copied as bytes and never allocates.
class FLATNET_INTERNAL CoreSet {
 public:
  /// Returns the CPUs that the calling thread may run on. The set is empty if the system does not say.
  static CoreSet of_this_thread();

  void add(std::size_t core);
  [[nodiscard]] std::size_t count() const;
  /// Returns the CPUs' numbers, in rising order.
  [[nodiscard]] std::vector<std::size_t> members() const;
  /// Keeps a thread to these CPUs. 0 means the calling thread.
  void bind(ThreadId thread = 0) const;

  bool operator==(const CoreSet& other) const;

 private:
  /// How much of the mask is in use. Workers compare masks for every task, so they read no more than this.
  std::size_t bytes_ = 1024 / 8;
  /// Linux can be built for at most 8,192 CPUs.
  std::array<std::uint64_t, 8192 / 64> mask_{};
};

/// A semaphore that starts at 0. Its `wait` sleeps at once, whereas `std::counting_semaphore` may first spin
/// and yield.
class Semaphore {
 public:
  Semaphore();
  void post();
  void wait();

 private:
  std::array<std::uint64_t, 4> native_{};  ///< Storage for the system's semaphore.
};

/// A pointer that each thread has its own value of, at first null. In a library that was opened while the
/// program ran, a thread's first use of a `thread_local` allocates. Using this does not, if it is among the
/// first 32 such pointers of the process. It lasts until the process ends.
class ThreadPointer {
 public:
  ThreadPointer();
  [[nodiscard]] void* get() const;
  void set(void* value) const;

 private:
  std::uint64_t key_ = 0;
};

/// Ends the calling thread if another thread has cancelled it.
void exit_if_cancelled();

/// While it lives, a cancellation of this thread is put off. Cancellation unwinds the stack from any call
/// that may block. That would end the process in a destructor, or leave workers or a driver using freed
/// memory.
class NoCancellation {
 public:
  NoCancellation();
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation();

 private:
  int callers_state_ = 0;
};

}  // namespace flatnet::platform
