// Lets a command stop cleanly at Ctrl-C or SIGTERM.
#pragma once

#include <atomic>

namespace flatnet::cli {

/// From now on Ctrl-C and SIGTERM only set the flag that this returns. With `cut_reads` they also make a read
/// that waits for input fail.
const std::atomic<bool>& catch_interrupts(bool cut_reads);

/// Returns the signal that was caught, or 0. After a signal, the exit status is 128 plus its number.
int caught_signal();

}  // namespace flatnet::cli
