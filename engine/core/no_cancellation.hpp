#pragma once

#include <pthread.h>

namespace flatnet {

/// Puts off a `pthread_cancel` of this thread while it lives. Cancellation unwinds the stack from any call
/// that may block. That would end the process in a destructor, and leave workers or a driver using freed
/// memory.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &callers_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(callers_, &callers_); }

 private:
  int callers_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace flatnet
