// Releases Python's global interpreter lock (GIL) while the engine works.
#pragma once

#include <Python.h>

#include <chrono>
#include <thread>

namespace flatnet::python {

/// Lets other Python threads run while it lives.
class Unlocked {
 public:
  Unlocked() : thread_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock(); }

  /// Runs `work`, which must not throw, with the GIL.
  template <class Work>
  void locked(const Work& work) {
    try {
      lock();
      work();
      PyEval_SaveThread();
    } catch (...) {
      sleep_for_ever();
    }
  }

 private:
  // An exiting interpreter ends its daemon threads by unwinding them, which aborts in C++ frames. So such a
  // thread catches the unwinding, and sleeps until the process is gone.
  [[noreturn]] static void sleep_for_ever() {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }

  void lock() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      sleep_for_ever();
    }
  }

  PyThreadState* thread_;
};

template <class Work>
auto unlocked(const Work& work) {
  const Unlocked others_run;
  return work();
}

}  // namespace flatnet::python
