#pragma once

#include <stdexcept>

namespace flatnet {

/// Every failure that flatnet reports. The message names the operation, what came and what was needed.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device has too little memory for the work.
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

}  // namespace flatnet
