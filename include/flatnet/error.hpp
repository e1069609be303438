// The exceptions that flatnet throws. All derive from `Error`.
#pragma once

#include <stdexcept>

#include "flatnet/export.h"

namespace flatnet {

/// Every failure that flatnet reports. The message names the operation, what came and what was needed.
class FLATNET_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A setting is wrong, whatever the data. Messages put the names of settings in `backquotes`.
class FLATNET_API UsageError : public Error {
 public:
  using Error::Error;
};

/// The work is too large for a device: for its memory, its largest buffer or another of its resources.
class FLATNET_API ResourceError : public Error {
 public:
  using Error::Error;
};

/// An OpenCL program did not build. The message carries the compiler's log.
class FLATNET_API BuildError : public Error {
 public:
  using Error::Error;
};

/// The training loss or a weight stopped being finite.
class FLATNET_API DivergedError : public Error {
 public:
  using Error::Error;
};

/// The caller's interrupt flag stopped work that has no partial result.
class FLATNET_API InterruptedError : public Error {
 public:
  using Error::Error;
};

}  // namespace flatnet
