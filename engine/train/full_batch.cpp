#include "train/full_batch.hpp"

#include <algorithm>

#include "flatnet/ops.hpp"

namespace flatnet {
namespace {

/// Adds `scale` JᵀJ to the upper triangle, in bands that each start at the diagonal.
void add_upper_product(const Tensor& jacobian, double scale, const Tensor& sums, Interrupt interrupt) {
  constexpr std::size_t band = 96;
  for (std::size_t first = 0; first < sums.rows() && !interrupt.is_set(); first += band) {
    const Range rows{first, std::min(band, sums.rows() - first)};
    ops::gemm(jacobian.view({}, rows), jacobian.view({}, {first}),
              {.transpose_a = true, .alpha = scale, .beta = 1}, sums.view(rows, {first}));
  }
}

}  // namespace

Gradient whole_gradient(DeviceTrainer& device, std::span<Feed> feeds, std::uint32_t dropout_key,
                        std::vector<double>& reported, Interrupt interrupt) {
  device.discard_step();
  for (std::size_t part = 0; part < feeds.size(); ++part) {
    const std::size_t rows = feeds[part].batches.rows();
    feeds[part].batches.arrange(rows, std::nullopt);
    if (!device.accumulate(part, feeds[part], {0, rows}, dropout_key, interrupt)) break;
  }
  if (interrupt.is_set_anywhere()) {
    device.discard_step();
    throw InterruptedError("interrupted");
  }
  double loss = 0;
  for (std::size_t part = 0; part < feeds.size(); ++part) {
    const LossSums sums = device.take_losses(part);
    const double divisor = device.loss_divisor(feeds[part].batches.rows());
    loss += feeds[part].weight * sums.trained / divisor;
    reported.push_back(sums.reported / divisor);
  }
  return {loss, device.take_gradient()};
}

FullBatch::FullBatch(DeviceTrainer& device, std::span<Feed> feeds, Ranks* ranks, Interrupt interrupt)
    : device_(device),
      feeds_(feeds),
      ranks_(ranks),
      interrupt_(interrupt),
      trainable_(device.compiled().plan().trainable()),
      weights_(device.state().weights()) {}

std::vector<double> FullBatch::trainable_of(const std::vector<double>& all) const {
  std::vector<double> some;
  for (const Range range : trainable_)
    std::ranges::copy(std::span(all).subspan(range.start, range.count), std::back_inserter(some));
  return some;
}

void FullBatch::move_to(const std::vector<double>& trainable) {
  const double* next = trainable.data();
  for (const Range range : trainable_) {
    std::copy_n(next, range.count, &weights_[range.start]);
    next += range.count;
  }
  device_.state().set_weights(weights_);
}

Point FullBatch::at(std::vector<double> trainable) {
  if (device_.compiled().plan().type() == DType::f32) {
    for (double& weight : trainable) weight = static_cast<float>(weight);
  }
  move_to(trainable);
  Point point{std::move(trainable)};
  const Gradient gradient = whole_gradient(device_, feeds_, 0, point.reported, interrupt_);
  point.loss = gradient.loss;
  point.gradient = trainable_of(gradient.weights);
  return point;
}

Tensor FullBatch::curvature(const Point& point) {
  // A part of the Jacobian stays in the caches, and is still tall enough to repay a pass over the sums.
  constexpr std::size_t part_residuals = 1024;
  move_to(point.weights);
  const std::size_t count = point.weights.size();
  Tensor sums = Tensor::zeros({count, count}, DType::f64);
  for (std::size_t part = 0; part < feeds_.size(); ++part) {
    const Plan& plan = device_.compiled(part).plan();
    const std::size_t residuals = plan.goal.formulas() ? plan.goal.formulas()->program.outputs.size()
                                                       : plan.network.layer_counts.back();
    Batches& batches = feeds_[part].batches;
    const std::size_t rows = batches.own({0, batches.rows()}).count;
    const std::size_t most = ceil_div(part_residuals, residuals);
    if (jacobian_.size() < most * residuals * count)
      jacobian_ = Tensor::uninitialized({1, most * residuals * count}, plan.type());
    for (std::size_t first = 0; first < rows && !is_interrupted(); first += most) {
      Job job = batches.job({first, std::min(most, rows - first)});
      const Tensor jacobian = jacobian_.view({}, {0, job.rows * residuals * count});
      job.derivatives = jacobian.matrix().reshaped(job.rows, residuals * count);
      device_.differentiate(part, job);
      add_upper_product(jacobian.reshape({job.rows * residuals, count}).to(DType::f64),
                        2 * feeds_[part].weight / device_.loss_divisor(batches.rows()), sums, interrupt_);
    }
  }
  interrupt_.throw_if_set();
  if (ranks_ != nullptr) ranks_->sum(std::span(sums.matrix().row<double>(), sums.size()));
  return sums;
}

void FullBatch::agree(std::vector<double>& values) {
  interrupt_.throw_if_set();
  if (ranks_ == nullptr) return;
  if (ranks_->rank() > 0) std::ranges::fill(values, 0);
  ranks_->sum(values);
}

}  // namespace flatnet
