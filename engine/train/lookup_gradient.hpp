#pragma once

#include "flatnet/trainer.hpp"
#include "optimize/update_rule.hpp"
#include "train/device_arrays.hpp"

namespace flatnet {

/// The gradient of a network's tables. A plain step touches only the entries that its rows used. Ranks,
/// clipping and batches that are set aside take a pass over all of it.
class LookupGradient {
 public:
  explicit LookupGradient(DeviceArrays& arrays);

  [[nodiscard]] const LookupSums& sums() const { return sums_; }

  /// As in `GradientSums`.
  void set_aside(bool first);
  void take_back();
  void sum_over(Ranks& ranks);
  void restore(std::span<const double> sum);
  /// The two halves of clipping. The first adds its squares to the two `sums`.
  void add_squares(const ClipRule& rule, const Matrix& sums);
  void clip(const ClipRule& rule, const Matrix& sums);

  /// Whether the marks cover every weight that the next update will change.
  [[nodiscard]] bool is_marked() const { return !unmarked_; }
  /// Changes the weights, of which `state` has all with their moments, and clears itself.
  void update(const UpdateRule& rule, std::span<const double> scalars, const Matrix& state);
  void clear();

 private:
  Matrix aside();
  void add(const Matrix& from, const Matrix& to);

  DeviceArrays& arrays_;
  Buffer marks_;
  LookupSums sums_;
  Matrix aside_;  ///< Three rows, as an `Update` has for its state.
  Buffer on_host_;
  bool unmarked_ = false;  ///< Some blocks have sums but no mark, as when other ranks have added to them.
};

}  // namespace flatnet
