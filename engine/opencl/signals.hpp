#pragma once

#include <array>
#include <csignal>

namespace flatnet::opencl {

/// PoCL and LLVM install handlers of their own for some fifteen signals, one of which steps over a division
/// by zero. This puts the program's back when it ends. It goes around the calls that load or compile.
class KeptSignals {
 public:
  /// With `deferring`, a signal that the program handles waits until its handler is back. The threads that a
  /// driver starts meanwhile will never take such a signal.
  explicit KeptSignals(bool deferring = false);
  KeptSignals(const KeptSignals&) = delete;
  KeptSignals& operator=(const KeptSignals&) = delete;
  ~KeptSignals();

 private:
  std::array<struct sigaction, NSIG> actions_{};
  stack_t stack_{};
  sigset_t mask_{};
};

}  // namespace flatnet::opencl
