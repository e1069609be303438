// Signals: handling them in the program, and keeping flatnet's threads and OpenCL's drivers away from them.
#pragma once

#include <functional>
#include <memory>

#include "flatnet/export.h"

namespace flatnet::platform {

using SignalHandler = void (*)(int signal);

/// Installs a handler. With `cut_reads`, the signal also makes a read that is waiting for input fail.
FLATNET_INTERNAL void handle_signal(int signal, SignalHandler handler, bool cut_reads);
/// Replaces a signal's handler, keeps its other settings, and returns the old handler.
FLATNET_INTERNAL SignalHandler swap_signal_handler(int signal, SignalHandler handler);

/// From now on a write to a pipe that has no reader fails, where it would have ended the process.
FLATNET_INTERNAL void survive_closed_pipes();
/// From now on a write past `ulimit -f` fails as on a full disk, where it would have ended the process.
FLATNET_INTERNAL void survive_file_size_limit();

/// Starts a detached thread that never runs the program's signal handlers or takes a signal that the program
/// waits for. Throws if the system allows no more threads.
void start_without_signals(std::function<void()> work);

/// Guards a call that loads an OpenCL driver or compiles with one, and then puts the program's signal
/// handlers back. PoCL and LLVM replace some fifteen handlers, and one of theirs steps over a division by
/// zero.
class KeptSignals {
 public:
  /// With `deferring`, a signal that the program handles waits until its handler is back. The threads that a
  /// driver starts meanwhile will never take such a signal.
  explicit KeptSignals(bool deferring = false);
  ~KeptSignals();

 private:
  struct Saved;
  std::unique_ptr<Saved> saved_;
};

}  // namespace flatnet::platform
