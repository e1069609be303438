#pragma once

#include <algorithm>
#include <atomic>
#include <bit>

#include "flatnet/error.hpp"
#include "flatnet/ranks.hpp"
#include "schedule/plan.hpp"

namespace flatnet {

/// The caller's flag that asks for work to stop, if there is one.
class Interrupt {
 public:
  Interrupt() = default;
  explicit Interrupt(const std::atomic<bool>* flag, Ranks* ranks = nullptr) : flag_(flag), ranks_(ranks) {}

  [[nodiscard]] bool is_watched() const { return flag_ != nullptr; }
  /// On this rank. Work that this cuts short must be followed by one of the two calls below.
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

/// The most rows in a launch after which an interrupt is still seen promptly. It goes by work and not by a
/// clock, since the cuts decide how a gradient's sums round.
inline std::size_t prompt_launch_rows(const Plan& plan) {
  // A slow core does this much in a quarter of a second.
  constexpr double flops_for_unit = 4e9;
  constexpr std::size_t fewest_for_unit = 8;
  const double for_unit = flops_for_unit / plan.flops_per_row / static_cast<double>(plan.goal.members);
  return std::min(plan.launch_rows,
                  plan.device.compute_units *
                      std::bit_floor(std::max(fewest_for_unit, static_cast<std::size_t>(for_unit))));
}

}  // namespace flatnet
