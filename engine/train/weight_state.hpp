// The weights and the optimiser's moments on a device, with the copies that a divergence goes back to.
#pragma once

#include <span>

#include "flatnet/trainer.hpp"
#include "optimize/update_rule.hpp"
#include "train/device_arrays.hpp"
#include "train/lookup_gradient.hpp"
#include "train/state_copy.hpp"

namespace flatnet {

class WeightState {
 public:
  /// A population's `weights` come one member after another.
  WeightState(DeviceArrays& arrays, Ranks* ranks, std::span<const double> weights,
              std::span<const double> moments);

  /// Returns a number that changes whenever the weights do.
  [[nodiscard]] std::uint64_t version() const { return version_; }
  /// Returns a row of weights for each member.
  [[nodiscard]] Matrix device_weights() const { return by_member(state_); }
  [[nodiscard]] std::vector<double> weights() const { return download(device_weights()); }
  [[nodiscard]] std::vector<double> moments() const { return download(state_.row_range(1, 2)); }

  void set_weights(std::span<const double> weights) {
    note_change();
    upload(weights, device_weights());
  }

  /// Updates the trainable weights from the sum of the gradient's copies. It clears the copies, unless the
  /// plan overwrites them. A positive layer's weights stop at 0.
  void update(const UpdateRule& rule, std::span<const double> scalars, const Matrix& gradients,
              LookupGradient* lookups);
  /// Returns the state to a launch that will update the weights itself.
  Matrix hand_over() {
    note_change();
    return state_;
  }

  /// Whether the weights are finite on every rank. If the ranks' weights have drifted apart, as on different
  /// kinds of device, all ranks also get the state of rank 0.
  [[nodiscard]] bool weights_are_finite();
  /// Gives every rank the state of rank 0. A run starts with this, because `weights_are_finite` compares only
  /// sums, and would miss the same weights in another order.
  void copy_from_first_rank();

  /// Copies the state aside. `keep` makes that copy the one that `roll_back` returns to.
  void copy_aside() { aside_.refresh(); }
  void keep();
  void roll_back();
  [[nodiscard]] bool has_kept() const { return has_kept_; }
  void forget_kept() {
    has_kept_ = false;
    for (StateCopy* each : {&aside_, &kept_}) each->forget();
  }

 private:
  [[nodiscard]] Matrix by_member(const Matrix& state) const;
  /// Must precede a change that may reach any weight.
  void note_change();
  void apply_rule(const UpdateRule& rule, std::span<const double> scalars, const Matrix& gradients);
  void restore_frozen();

  DeviceArrays& arrays_;
  Ranks* ranks_;
  std::vector<Range> trainable_;  ///< Without the lookup weights.
  std::vector<Range> positive_;
  Matrix state_;  ///< Three rows: the weights and their two moments.
  StateCopy aside_;
  StateCopy kept_;
  std::uint64_t version_ = 1;
  bool has_kept_ = false;
};

}  // namespace flatnet
