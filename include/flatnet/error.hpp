// The exceptions that flatnet throws. All derive from `Error`.
#pragma once

#include <stdexcept>

namespace flatnet {

/// Every failure that flatnet reports. The message names the operation, what came and what was needed.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A setting is wrong, whatever the data. Messages put the names of settings in `backquotes`.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// The work is too large for a device: for its memory, its largest buffer or another of its resources.
class ResourceError : public Error {
 public:
  using Error::Error;
};

/// An OpenCL program did not build. The message carries the compiler's log.
class BuildError : public Error {
 public:
  using Error::Error;
};

/// The training loss or a weight stopped being finite.
class DivergedError : public Error {
 public:
  using Error::Error;
};

/// The caller's interrupt flag stopped work that has no partial result.
class InterruptedError : public Error {
 public:
  using Error::Error;
};

}  // namespace flatnet
