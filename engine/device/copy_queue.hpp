// Moves a launch's rows to a device, and its results back, while the device works on another launch.
#pragma once

#include <span>

#include "device/matrix.hpp"

namespace flatnet {

/// Only one thread at a time may use a stream.
class CopyQueue {
 public:
  virtual ~CopyQueue() = default;

  /// Replaces each matrix that is on the host with one on the device, for the commands that are queued until
  /// `end`. The rows that are `read` have been copied when it returns.
  virtual void begin(std::span<Matrix* const> read, std::span<Matrix* const> written) = 0;
  virtual void end() = 0;
  /// Waits until all the results are in their places on the host.
  virtual void drain() = 0;
};

}  // namespace flatnet
