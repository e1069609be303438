// The gradient of the lookup weights, which are the entries of embeddings and hash grids. A plain step
// touches only the entries that its rows used. Summing over ranks, clipping and huge batches need a pass over
// all the entries.
#pragma once

#include "flatnet/trainer.hpp"
#include "optimize/update_rule.hpp"
#include "train/device_arrays.hpp"

namespace flatnet {

class LookupGradient {
 public:
  explicit LookupGradient(DeviceArrays& arrays);

  [[nodiscard]] const LookupSums& sums() const { return sums_; }

  /// These four do what `GradientSums` does under the same names.
  void set_aside(bool first);
  void take_back();
  void sum_over(Ranks& ranks);
  void restore(std::span<const double> sum);
  /// Clipping has two halves. `add_squares` adds to the two sums of squares, and `clip` scales the gradient
  /// by the norm that follows from them.
  void add_squares(const ClipRule& rule, const Matrix& sums);
  void clip(const ClipRule& rule, const Matrix& sums);

  /// Whether the marks cover every weight that the next update will change.
  [[nodiscard]] bool is_marked() const { return !unmarked_; }
  /// Updates the lookup weights and clears their gradient. `state` has all the weights, with their moments.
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
  bool unmarked_ = false;  ///< Some blocks have sums but no mark, as after a sum over the ranks.
};

}  // namespace flatnet
