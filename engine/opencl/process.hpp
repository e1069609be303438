// What OpenCL needs from the process as a whole: at a fork, at an exit, for a driver's threads, and for
// queues that the caller knows.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "flatnet/export.h"

namespace flatnet::opencl {

class Runtime;

/// Starts watching for forks. Call this before the first call into a driver.
void note_started();
/// Returns whether OpenCL started before this process was forked. A call into a driver would then hang.
FLATNET_INTERNAL bool is_inherited();

/// Makes this thread wait for flatnet's own queues as it ends. The main thread does so before any static
/// object is destroyed, so no driver is still compiling or running while its libraries shut down.
void drain_at_thread_exit();

/// Returns the live runtime of a `cl_command_queue`, or else a new one from `make`. So one queue is always
/// one device.
std::shared_ptr<Runtime> runtime_of_queue(void* queue, const std::function<std::shared_ptr<Runtime>()>& make);

/// Keeps track of the threads that a driver starts from the calling thread while this object lives.
class DriverThreads {
 public:
  DriverThreads();
  DriverThreads(const DriverThreads&) = delete;
  DriverThreads& operator=(const DriverThreads&) = delete;
  ~DriverThreads();

  /// Gives each thread a core of its own, if there are exactly `count` threads and the caller has as many
  /// cores. Otherwise PoCL's threads often wake on one core, and share it for much of a short kernel.
  void spread(std::size_t count) const;

 private:
  std::string callers_name_;
};

}  // namespace flatnet::opencl
