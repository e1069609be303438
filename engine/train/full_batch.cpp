#include "train/full_batch.hpp"

#include <algorithm>

#include "flatnet/ops.hpp"
#include "network/layers.hpp"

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
    device.accumulate(part, feeds[part], {0, rows}, dropout_key, interrupt);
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

Gradient FullBatch::measure(std::vector<double>& reported) {
  return whole_gradient(device_, feeds_, 0, reported, interrupt_);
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
  if (positive_weights(device_.compiled().plan().network).empty()) return sums;
  const Tensor slopes = Tensor::from(weight_slopes(point.weights), {1, count});
  return ops::map("sum * down * across",
                  {{"sum", sums}, {"down", slopes.reshape({count, 1})}, {"across", slopes}}, sums);
}

}  // namespace flatnet
