// A linear model with a penalty on its squared weights: ridge regression, or for classes logistic regression.
// The penalty is on the weights of standardised inputs, so it does not depend on their units.
#pragma once

#include "optimize/minimizer.hpp"

namespace flatnet {

class Ridge final : private Objective {
 public:
  /// Both tensors are float64 on the host. For classes, a row of targets has their probabilities.
  /// `row_weights` is empty or has a mean of 1.
  Ridge(const Tensor& inputs, const Tensor& targets, std::vector<double> row_weights, bool classes);

  /// Returns the matrix and the biases of a dense layer. The penalty is relative to the sum of the rows'
  /// losses. Each call starts from the last result, so a falling series of penalties is solved fastest.
  std::vector<Tensor> solve(double penalty);

 private:
  Point at(std::vector<double> weights) override;
  Tensor curvature(const Point& /*point*/) override { return {}; }
  void agree(std::vector<double>& /*values*/) override {}
  [[nodiscard]] bool is_interrupted() const override { return false; }
  /// Turns a row's outputs into the loss's slopes by them, and returns the loss.
  [[nodiscard]] double row_loss(std::span<double> outputs, std::span<const double> targets) const;

  std::vector<double> means_;
  std::vector<double> factors_;
  Tensor features_;  ///< The standardised inputs, and a last column of ones for the biases.
  std::vector<double> targets_;
  std::vector<double> row_weights_;
  std::vector<double> weights_;
  std::size_t outputs_;
  bool classes_;
  double penalty_ = 0;
};

}  // namespace flatnet
