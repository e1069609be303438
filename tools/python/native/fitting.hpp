// Runs a fit, or other long work, without the GIL but with Python callbacks and Ctrl-C.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>

#include "flatnet/trainer.hpp"

namespace flatnet::python {

/// A callback is `None`, or returns whether to go on.
struct FitHooks {
  nanobind::handle on_epoch;
  nanobind::handle on_progress;
  bool sigint_raises;  ///< Whether this is the main thread, with Python's own handler of Ctrl-C.
};

/// Calls `fit` without the GIL. An exception from a callback or a signal handler interrupts the fit, which
/// can be continued later, and is then thrown.
Progress fit_with_hooks(const std::function<Progress(const FitOptions&)>& fit, FitOptions options,
                        const FitHooks& hooks);
/// Calls `work` without the GIL. If `sigint_raises`, Ctrl-C sets the flag that `work` is given.
void interruptibly(const std::function<void(const std::atomic<bool>*)>& work, bool sigint_raises);

}  // namespace flatnet::python
