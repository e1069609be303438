// The optimisers that update each weight by itself, such as Adam and SGD, and gradient clipping. Each is an
// element-wise formula, so every device can run it.
#pragma once

#include <array>
#include <cstdint>

#include "device/pipeline.hpp"
#include "expr/graph.hpp"
#include "flatnet/optimizer.hpp"

namespace flatnet {

using RuleScalars = std::array<double, rule_scalars>;

/// The formula's inputs are those that `Update::Input` lists.
class UpdateRule {
 public:
  /// Throws if a setting is out of range.
  explicit UpdateRule(const Optimizer& optimizer);

  [[nodiscard]] const expr::Program& program() const { return program_; }
  /// Returns the formula for lookup weights, which leaves a weight and its moments alone if its gradient is
  /// 0.
  [[nodiscard]] const expr::Program& lookup_program() const { return lookup_program_; }
  /// Returns the formula's scalars for a step, counted from 1, at this share of the full learning rate.
  [[nodiscard]] RuleScalars scalars(std::uint64_t step, double rate_share, bool loss_rose) const;
  [[nodiscard]] bool is_adam() const {
    return std::holds_alternative<Adam>(optimizer_) || std::holds_alternative<AdamW>(optimizer_);
  }
  [[nodiscard]] bool needs_loss() const { return std::holds_alternative<IRprop>(optimizer_); }

 private:
  Optimizer optimizer_;
  expr::Program program_;
  expr::Program lookup_program_;
};

/// Clipping by global norm, as two formulas around a sum, so that the host never waits for the norm.
struct ClipRule {
  explicit ClipRule(double longest);

  double norm;
  /// From the inputs of `Update`, it gives the gradient, its square, and a scaled-down square that cannot
  /// overflow.
  expr::Program squares;
  /// It gives the clipped gradient from the gradient, the sums of those two squares, and `norm` as a scalar.
  expr::Program clipped;
};

}  // namespace flatnet
