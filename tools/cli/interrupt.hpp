#pragma once

#include <atomic>

namespace flatnet::cli {

/// From now on Ctrl-C and SIGTERM only set the flag that this returns. With `cut_reads` they also make a read
/// that waits for input fail.
const std::atomic<bool>& catch_interrupts(bool cut_reads);

/// The signal that was caught, or 0. The exit status is then 128 and its number.
int caught_signal();

}  // namespace flatnet::cli
