// The gradient while a step adds it up. Each part of the rows adds to a copy of its own, so that no sum needs
// an atomic. The gradient of a frozen weight stays 0.
#pragma once

#include <algorithm>
#include <optional>

#include "flatnet/trainer.hpp"
#include "optimize/update_rule.hpp"
#include "train/device_arrays.hpp"
#include "train/lookup_gradient.hpp"

namespace flatnet {

class GradientSums {
 public:
  explicit GradientSums(DeviceArrays& arrays);

  /// Makes sure that there are at least so many copies, and keeps their sums.
  void reserve(std::size_t copies);
  /// Gives a job of this plan the copies that it adds to.
  void prepare(Job& job, const Plan& plan);
  /// Returns null if no lookup weights are trained. The calls below, except `hand_over`, act on their
  /// gradient too.
  LookupGradient* lookups() { return lookups_ ? &*lookups_ : nullptr; }
  [[nodiscard]] bool empty() const { return used_ == 0; }

  /// Adds the copies to a separate total, and clears them. The `first` call starts that total. Without it,
  /// rounding would lose the last rows of a huge batch in one running sum.
  void set_aside(bool first);
  /// Adds the total that was set aside back to the gradient.
  void take_back();

  void sum_over(Ranks& ranks);
  void clip(const ClipRule& rule);
  /// Returns the copies that are in use, and counts them as empty. The caller must clear them or call
  /// `note_stale`.
  Matrix hand_over() { return copies_.row_range(0, std::exchange(used_, 0)); }
  /// Notes that the copies which were handed over still hold their sums.
  void note_stale() { stale_ = true; }
  /// Returns the sum of the copies on the host. It is not for a population.
  [[nodiscard]] std::vector<double> sum() const;
  /// Replaces the gradient with one that `sum` has returned.
  void restore(std::span<const double> sum);
  void clear();

 private:
  /// Counts the first `count` copies as in use, and returns all the copies.
  Matrix use(std::size_t count) {
    used_ = std::max(used_, count);
    return copies_;
  }
  void clear_stale();
  void move_copies_aside(bool first);
  /// Returns the columns from the first trainable weight to the last.
  [[nodiscard]] Matrix trained(const Matrix& all) const {
    return all.column_range(trained_.start, trained_.count);
  }

  DeviceArrays& arrays_;
  Range trained_;
  Matrix copies_;
  Matrix aside_;    ///< Three rows, as an `Update` has for its state.
  Matrix squares_;  ///< The two sums of squares that clipping needs.
  std::optional<LookupGradient> lookups_;
  Buffer on_host_;
  std::size_t used_ = 0;
  bool stale_ = false;  ///< The copies that are not in use may hold old sums in place of zeros.
};

}  // namespace flatnet
