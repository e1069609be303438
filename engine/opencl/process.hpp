#pragma once

#include <functional>
#include <memory>

/// What OpenCL needs from the process as a whole: at a fork, at an exit, and for queues that the caller
/// knows.
namespace flatnet::opencl {

class Runtime;

/// Call it before the first call into a driver.
void note_started();
/// Whether OpenCL started before this process was forked. A call into it would then hang.
bool is_inherited();

/// Makes this thread wait for flatnet's own queues as it ends. The main thread does so before any static
/// object is destroyed, so no driver is still compiling or running while its libraries shut down.
void drain_at_thread_exit();

/// The live runtime of a `cl_command_queue`, or else what `make` gives, so that one queue is always one
/// device.
std::shared_ptr<Runtime> runtime_of_queue(void* queue, const std::function<std::shared_ptr<Runtime>()>& make);

}  // namespace flatnet::opencl
