#include "fitting.hpp"

#include <chrono>
#include <csignal>
#include <optional>

#include "flatnet/error.hpp"
#include "gil.hpp"
#include "internal.hpp"

namespace flatnet::python {
namespace {

namespace nb = nanobind;

/// Sets a flag at Ctrl-C, and then tells Python. Python's handlers run only between steps, which a full batch
/// can make long.
class SigintRelay {
 public:
  SigintRelay() {
    caught = false;
    pythons_handler_ = platform::swap_signal_handler(SIGINT, relay);
  }
  SigintRelay(const SigintRelay&) = delete;
  SigintRelay& operator=(const SigintRelay&) = delete;
  ~SigintRelay() {
    // A callback may have installed a handler of its own.
    if (PyOS_getsig(SIGINT) == relay) platform::swap_signal_handler(SIGINT, pythons_handler_);
  }

  /// Returns false inside another fit's callback, where a relay is in place already.
  static bool is_free() { return PyOS_getsig(SIGINT) != relay; }

  static inline std::atomic<bool> caught = false;

 private:
  static void relay(int signal) {
    caught = true;
    PyErr_SetInterruptEx(signal);
  }

  platform::SignalHandler pythons_handler_;
};

}  // namespace

Progress fit_with_hooks(const std::function<Progress(const FitOptions&)>& fit, FitOptions options,
                        const FitHooks& hooks) {
  std::optional<SigintRelay> relay;
  if (hooks.sigint_raises && SigintRelay::is_free()) relay.emplace();
  std::atomic<bool> own_flag = false;
  std::atomic<bool>& interrupt = relay ? SigintRelay::caught : own_flag;
  std::optional<nb::python_error> raised;
  Progress last;
  {
    Unlocked unlocked;
    auto checked = std::chrono::steady_clock::now();
    const auto call = [&](nb::handle callback, const Progress& progress) {
      // Taking the GIL after every tiny epoch would wait on other threads far longer than it trains.
      const auto now = std::chrono::steady_clock::now();
      if (raised || (callback.is_none() && now - checked < std::chrono::milliseconds(50))) return true;
      checked = now;
      bool goes_on = true;
      unlocked.locked([&] {
        try {
          if (PyErr_CheckSignals() != 0) throw nb::python_error();
          if (!callback.is_none()) goes_on = callback(Progress(progress)).is(Py_True);
        } catch (nb::python_error& error) {
          raised.emplace(std::move(error));
          interrupt = true;
        }
      });
      return goes_on;
    };
    options.interrupt = &interrupt;
    options.on_epoch = [&](const Progress& progress) { return call(hooks.on_epoch, progress) && !raised; };
    options.on_progress = [&](const Progress& progress) { return call(hooks.on_progress, progress); };
    try {
      last = fit(options);
    } catch (const InterruptedError&) {
      // The lines below raise what interrupted it.
      interrupt = true;
    }
  }
  if (raised) throw nb::python_error(std::move(*raised));
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (interrupt) {
    // A callback caught the exception, but the fit has been cut short all the same.
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw nb::python_error();
  }
  return last;
}

void interruptibly(const std::function<void(const std::atomic<bool>*)>& work, bool sigint_raises) {
  if (!sigint_raises) return unlocked([&] { work(nullptr); });
  const auto as_fit = [&](const FitOptions& options) {
    work(options.interrupt);
    return Progress();
  };
  fit_with_hooks(as_fit, {}, {nb::none(), nb::none(), true});
}

}  // namespace flatnet::python
