// Watches the events of a queue's kernels for failures. A driver may report a kernel's failure nowhere else,
// and still let its buffers be read.
#pragma once

#include <CL/cl.h>

#include <deque>

namespace flatnet::opencl {

class KernelEvents {
 public:
  KernelEvents() = default;
  KernelEvents(const KernelEvents&) = delete;
  KernelEvents& operator=(const KernelEvents&) = delete;
  ~KernelEvents() {
    for (cl_event event : pending_) clReleaseEvent(event);
  }

  /// Takes ownership of the event.
  void add(cl_event event) {
    pending_.push_back(event);
    // This releases finished events, since flatnet may never be asked to wait for a caller's queue.
    if (pending_.size() % 256 == 0) status();
  }

  /// Returns the error of the first kernel that has failed, or `CL_SUCCESS`. The error is never cleared,
  /// since any thread's results may have come from that kernel.
  cl_int status() {
    for (; !pending_.empty(); pending_.pop_front()) {
      cl_int state = CL_COMPLETE;
      const cl_int asked =
          clGetEventInfo(pending_.front(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr);
      if (asked != CL_SUCCESS) return asked;
      if (state > CL_COMPLETE) break;
      if (!have_failed()) failure_ = state;
      clReleaseEvent(pending_.front());
    }
    return failure_;
  }

  [[nodiscard]] bool have_failed() const { return failure_ != CL_SUCCESS; }

 private:
  std::deque<cl_event> pending_;
  cl_int failure_ = CL_SUCCESS;
};

}  // namespace flatnet::opencl
