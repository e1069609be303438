// A loss as a function of the variables that a minimiser works on. Those are the trainable weights, except in
// a positive layer, where a weight is the softplus of its variable.
#pragma once

#include "optimize/minimizer.hpp"
#include "train/plan_keeper.hpp"

namespace flatnet {

/// Each call leaves the device with the weights that it has tried. The calls throw `InterruptedError` on
/// every rank, once the interrupt is set on any.
class WeightObjective : public Objective {
 public:
  /// The plans must be on a device already.
  WeightObjective(const PlanKeeper& plans, Ranks* ranks, Interrupt interrupt);

  /// Returns the point at the weights that the device had when this object was made.
  Point first_point();
  void move_to(const std::vector<double>& variables);

  Point at(std::vector<double> variables) final;
  void agree(std::vector<double>& values) final;
  [[nodiscard]] bool is_interrupted() const final { return interrupt_.is_set(); }

 protected:
  /// Returns the loss at the device's weights, with its gradient by all of them. Appends each part's loss.
  virtual Gradient measure(std::vector<double>& reported) = 0;
  /// Returns the derivative of each trainable weight by its variable.
  [[nodiscard]] std::vector<double> weight_slopes(const std::vector<double>& variables) const;

  const PlanKeeper& plans_;
  Ranks* ranks_;
  Interrupt interrupt_;

 private:
  [[nodiscard]] double rounded(double weight) const {
    return is_float32_ ? static_cast<float>(weight) : weight;
  }

  bool is_float32_;
  std::vector<double> weights_;      ///< The frozen weights too.
  std::vector<std::size_t> places_;  ///< Each variable's index among the weights.
  std::vector<bool> is_positive_;    ///< For each variable.
};

/// Returns why a minimiser's run ends after this outcome, or `Stop::running`. `fall` is as for `is_minimum`.
template <class Fall>
Stop stop_after(Outcome outcome, const Point& point, DType precision, const Fall& fall) {
  if (outcome == Outcome::moved) return Stop::running;
  return outcome == Outcome::flat || is_minimum(point, fall(), precision) ? Stop::converged : Stop::stalled;
}

}  // namespace flatnet
