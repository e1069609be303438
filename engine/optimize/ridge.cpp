#include "optimize/ridge.hpp"

#include <algorithm>
#include <cmath>

#include "device/matrix.hpp"
#include "flatnet/ops.hpp"

namespace flatnet {

Ridge::Ridge(const Tensor& inputs, const Tensor& targets, std::vector<double> row_weights, bool classes)
    : means_(ops::mean(inputs, Per::column).to_vector<double>()),
      features_(Tensor::uninitialized({inputs.rows(), inputs.columns() + 1}, DType::f64)),
      targets_(targets.to_vector<double>()),
      row_weights_(std::move(row_weights)),
      weights_(features_.columns() * targets.columns()),
      outputs_(targets.columns()),
      classes_(classes) {
  row_weights_.resize(inputs.rows(), 1);
  const Tensor low = ops::min(inputs, Per::column);
  const Tensor high = ops::max(inputs, Per::column);
  const Tensor between =
      ops::max(ops::map("x > low && x < high", {{"x", inputs}, {"low", low}, {"high", high}}), Per::column);
  // A column of two values is only brought to a range of 1, or a rare category would become huge.
  const Tensor factors =
      ops::map("high == low ? 0 : between ? 1 / spread : 1 / (high - low)",
               {{"low", low},
                {"high", high},
                {"between", between},
                {"spread", ops::standard_deviation(inputs, Per::column, ops::Form::population)}});
  factors_ = factors.to_vector<double>();
  ops::map("(x - mean) * factor",
           {{"x", inputs}, {"mean", Tensor::over(means_, factors.extent())}, {"factor", factors}},
           features_.view({}, {0, inputs.columns()}));
  upload(std::vector<double>(inputs.rows(), 1), features_.matrix().column_range(inputs.columns(), 1));
}

double Ridge::row_loss(std::span<double> outputs, std::span<const double> targets) const {
  double loss = 0;
  if (!classes_) {
    for (std::size_t k = 0; k < outputs_; ++k) {
      outputs[k] -= targets[k];
      loss += outputs[k] * outputs[k] / 2;
    }
    return loss;
  }
  const double peak = std::ranges::max(outputs);
  double total = 0;
  for (std::size_t k = 0; k < outputs_; ++k) {
    loss -= targets[k] * (outputs[k] - peak);
    total += outputs[k] = std::exp(outputs[k] - peak);
  }
  for (std::size_t k = 0; k < outputs_; ++k) outputs[k] = outputs[k] / total - targets[k];
  return loss + std::log(total);
}

Point Ridge::at(std::vector<double> weights) {
  Point point{std::move(weights)};
  const Tensor slopes = ops::gemm(features_, Tensor::over(point.weights, {features_.columns(), outputs_}));
  const Matrix matrix = slopes.matrix();
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    const std::span own(matrix.row<double>(row), outputs_);
    point.loss += row_weights_[row] * row_loss(own, std::span(targets_).subspan(row * outputs_, outputs_));
    for (double& slope : own) slope *= row_weights_[row];
  }
  point.gradient = ops::gemm(features_, slopes, {.transpose_a = true}).to_vector<double>();
  for (std::size_t i = 0; i < means_.size() * outputs_; ++i) {
    point.loss += penalty_ * point.weights[i] * point.weights[i] / 2;
    point.gradient[i] += penalty_ * point.weights[i];
  }
  return point;
}

std::vector<Tensor> Ridge::solve(double penalty) {
  // A full matrix copes with inputs that are nearly alike, as a spectrum's are.
  constexpr std::size_t most_for_full_matrix = 400;
  constexpr double most_work = 4e8;
  constexpr double tolerance = 1e-4;
  const Optimizer optimizer = weights_.size() <= most_for_full_matrix
                                  ? Optimizer(Bfgs{.self_scaled = false, .tolerance = tolerance})
                                  : Optimizer(Lbfgs{.history = 20, .tolerance = tolerance});
  const double steps = std::clamp(most_work / static_cast<double>(features_.size() * outputs_), 20.0, 500.0);
  penalty_ = penalty;
  Point point = at(weights_);
  std::vector<double> memory;
  for (int step = 0; step < steps && improve(optimizer, *this, point, memory) == Outcome::moved; ++step)
    continue;
  weights_ = point.weights;

  std::vector<double>& matrix = point.weights;
  const std::span biases = std::span(matrix).last(outputs_);
  for (std::size_t i = 0; i < means_.size() * outputs_; ++i) {
    matrix[i] *= factors_[i / outputs_];
    biases[i % outputs_] -= matrix[i] * means_[i / outputs_];
  }
  const Tensor all = Tensor::from(matrix, {features_.columns(), outputs_});
  return {all.view({0, means_.size()}), all.view({means_.size(), 1})};
}

}  // namespace flatnet
