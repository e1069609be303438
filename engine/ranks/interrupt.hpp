// Wraps the caller's flag that asks for work to stop, so that all the ranks stop at the same point.
#pragma once

#include <atomic>

#include "flatnet/error.hpp"
#include "flatnet/ranks.hpp"

namespace flatnet {

class Interrupt {
 public:
  Interrupt() = default;
  explicit Interrupt(const std::atomic<bool>* flag, Ranks* ranks = nullptr) : flag_(flag), ranks_(ranks) {}

  [[nodiscard]] bool is_watched() const { return flag_ != nullptr; }
  /// Whether the flag is set on this rank. Work that stops for this must go on to one of the two calls below,
  /// so that the other ranks stop too.
  [[nodiscard]] bool is_set() const { return flag_ != nullptr && *flag_; }
  /// Every rank must make these calls, and all get the same answer.
  [[nodiscard]] bool is_set_anywhere() const {
    return flag_ != nullptr && (ranks_ == nullptr ? is_set() : ranks_->any(is_set()));
  }
  void throw_if_set() const {
    if (is_set_anywhere()) throw InterruptedError("interrupted");
  }

 private:
  const std::atomic<bool>* flag_ = nullptr;
  Ranks* ranks_ = nullptr;
};

}  // namespace flatnet
