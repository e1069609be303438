#pragma once

#include <atomic>

#include "flatnet/error.hpp"

namespace flatnet::cli {

/// A command stopped in good order at a signal. The exit status is 128 and the signal's number.
class Interrupted : public Error {
 public:
  using Error::Error;
};

/// From now on Ctrl-C and SIGTERM only set the flag that this returns. With `cut_reads` they also make a read
/// that waits for input fail.
const std::atomic<bool>& catch_interrupts(bool cut_reads);

/// The signal that was caught, or 0.
int caught_signal();

}  // namespace flatnet::cli
