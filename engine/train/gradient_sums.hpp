#pragma once

#include <algorithm>
#include <optional>

#include "flatnet/trainer.hpp"
#include "optimize/update_rule.hpp"
#include "train/device_arrays.hpp"
#include "train/lookup_gradient.hpp"

namespace flatnet {

/// A gradient while it is added up, as a copy for each part of the rows. A frozen weight's stays 0.
class GradientSums {
 public:
  explicit GradientSums(DeviceArrays& arrays);

  /// For a plan that needs more copies.
  void reserve(std::size_t copies);
  /// Gives a job of this plan the copies that it adds to.
  void prepare(Job& job, const Plan& plan);
  /// Null if no table is trained. The calls below cover it too, but for `hand_over`.
  LookupGradient* lookups() { return lookups_ ? &*lookups_ : nullptr; }
  [[nodiscard]] bool empty() const { return used_ == 0; }

  /// Moves the copies' sum aside, where it starts a total or adds to one. In one running sum, the last rows
  /// of a huge batch would be lost in the rounding.
  void set_aside(bool first);
  /// Makes the total that was set aside, with the copies, the gradient.
  void take_back();

  void sum_over(Ranks& ranks);
  void clip(const ClipRule& rule);
  /// The copies that are in use, for a caller who clears them.
  Matrix hand_over() { return copies_.row_range(0, std::exchange(used_, 0)); }
  /// For a caller who has left sums in copies that are no longer in use.
  void note_stale() { stale_ = true; }
  /// Their sum for one network, on the host. `take` also clears them.
  [[nodiscard]] std::vector<double> sum() const;
  std::vector<double> take();
  /// Puts such a sum back, while the copies are clear.
  void restore(std::span<const double> sum);
  void clear();

 private:
  /// For a caller who puts sums in the first `count` copies.
  Matrix use(std::size_t count) {
    used_ = std::max(used_, count);
    return copies_;
  }
  void clear_stale();
  void move_copies_aside(bool first);
  /// From the first trainable weight to the last.
  [[nodiscard]] Matrix trained(const Matrix& all) const {
    return all.column_range(trained_.start, trained_.count);
  }

  DeviceArrays& arrays_;
  Range trained_;
  Matrix copies_;
  Matrix aside_;    ///< Three rows, as an `Update` has for its state.
  Matrix squares_;  ///< Their two sums, for clipping.
  std::optional<LookupGradient> lookups_;
  Buffer on_host_;
  std::size_t used_ = 0;
  bool stale_ = false;  ///< The copies that are not in use may hold old sums in place of zeros.
};

}  // namespace flatnet
