#include "run/learner.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/basics.hpp"
#include "network/layers.hpp"

namespace flatnet {

Learner::Learner(const FlatNetwork& network, const TrainOptions& options, const Device& device,
                 std::span<const double> weights, std::span<const double> moments, bool weighted)
    : compiled_(network, {Purpose::training, options.loss, options.huber_delta, weighted}, device,
                options.schedule),
      trainable_(trainable_weights(network)) {
  if (options.clip_norm > 0) clip_.emplace(options.clip_norm);
  const Plan& plan = compiled_.plan();
  const auto state_like = [&] { return allocate(3, plan.gradient_stride()); };
  state_ = state_like().column_range(0, plan.weight_count());
  pending_ = state_like();
  kept_ = state_like();
  gradients_ = allocate(plan.gradient_copies, plan.gradient_stride());
  losses_ = allocate(2, std::min<std::size_t>(65536, plan.device.buffer_bytes / size_of(plan.type()) / 2));
  sums_ = allocate(1, 2);
  upload(weights, state_.row_range(0, 1));
  if (!moments.empty()) upload(moments, state_.row_range(1, 2));
  compiled_.load_weights(state_.row_range(0, 1));
}

Matrix Learner::allocate(std::size_t rows, std::size_t columns) {
  const Matrix matrix =
      memory_.emplace_back().matrix(compiled_.backend(), compiled_.plan().type(), rows, columns);
  compiled_.backend().zero(matrix);
  return matrix;
}

double Learner::loss_terms(std::size_t rows) const {
  const Plan& plan = compiled_.plan();
  return static_cast<double>(rows) *
         (plan.goal.loss == Loss::cross_entropy ? 1 : plan.network.layer_counts.back());
}

bool Learner::accumulate(Batches& batches, Range rows, std::uint32_t dropout_key,
                         const std::atomic<bool>* abandon) {
  const Plan& plan = compiled_.plan();
  const std::size_t most = std::min(plan.launch_rows, losses_.columns);
  constexpr std::size_t rows_in_sum = 65536;
  std::size_t set_aside = 0;
  for (std::size_t done = 0; done < rows.count; done += most) {
    if (abandon != nullptr && *abandon) return false;
    if (done - set_aside >= rows_in_sum) {
      set_gradient_aside(set_aside == 0);
      set_aside = done;
    }
    Job job = batches.job({rows.start + done, std::min(most, rows.count - done)});
    if (losses_held_ + job.rows > losses_.columns) drain_losses();
    job.gradient = gradients_;
    job.losses = losses_.column_range(losses_held_, job.rows);
    job.loss_scale = 1 / loss_terms(rows.count);
    job.dropout_key = dropout_key;
    job.position = done;
    copies_used_ = std::max(copies_used_, plan.copies_for(job.rows));
    compiled_.run(job, workspace_);
    losses_held_ += job.rows;
  }
  if (set_aside > 0) {
    set_gradient_aside(false);
    copy(aside_.row_range(0, 1), gradients_.row_range(0, 1));
    copies_used_ = 1;
  }
  return true;
}

// Added to one running sum, the last rows of a huge batch would be lost in its rounding.
void Learner::set_gradient_aside(bool first) {
  if (!aside_) aside_ = allocate(3, gradients_.columns);
  if (first) compiled_.backend().zero(aside_);
  expr::Graph graph;
  const expr::Id total = graph.input(Update::weight);
  const expr::Id sum = graph.apply(expr::Op::add, total, graph.input(Update::gradient));
  const expr::Program rule = graph.program({sum, graph.constant(0), graph.constant(0)});
  compiled_.backend().update({&rule, {}, aside_, gradients_.row_range(0, std::exchange(copies_used_, 0))});
}

void Learner::clip_gradient() {
  if (!aside_) aside_ = allocate(3, gradients_.columns);
  Backend& backend = compiled_.backend();
  const Matrix parts = trainable(aside_);
  backend.update({&clip_->squares, {}, parts, trainable(gradients_.row_range(0, copies_used_))});
  backend.reduce({.per = Per::row}, parts.row_range(1, 2), sums_);
  const std::array inputs{parts.row_range(0, 1), sums_.column_range(0, 1), sums_.column_range(1, 1)};
  backend.map(clip_->clipped, inputs, {&clip_->norm, 1}, trainable(gradients_.row_range(0, 1)));
  copies_used_ = 1;
}

void Learner::update(const expr::Program& rule, std::span<const double> scalars) {
  if (clip_) clip_gradient();
  compiled_.backend().update(
      {&rule, scalars, trainable(state_), trainable(gradients_.row_range(0, copies_used_))});
  copies_used_ = 0;
  compiled_.load_weights(state_.row_range(0, 1));
}

std::vector<double> Learner::take_gradient() {
  const std::vector<double> copies = download(gradients_.row_range(0, copies_used_));
  std::vector<double> sum(state_.columns);
  for (std::size_t start = 0; start < copies.size(); start += gradients_.columns) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += copies[start + i];
  }
  compiled_.backend().zero(gradients_);
  copies_used_ = 0;
  return sum;
}

std::vector<double> Learner::row_sums(const Matrix& values) {
  const Matrix sums = sums_.column_range(0, values.rows);
  compiled_.backend().reduce({.per = Per::row}, values, sums);
  return download(sums);
}

void Learner::drain_losses() {
  if (losses_held_ == 0) return;
  const std::vector<double> sums = row_sums(losses_.column_range(0, std::exchange(losses_held_, 0)));
  drained_.trained += sums[0];
  drained_.reported += sums[1];
}

LossSums Learner::take_losses() {
  drain_losses();
  return {std::exchange(drained_.trained, 0), drained_.reported};
}

EpochPlace Learner::loss_so_far() const {
  return {.loss_sum = drained_.reported,
          .row_losses = download(losses_.row_range(1, 1).column_range(0, losses_held_))};
}

// By work, not by a clock, so that the sums' rounding is the same in every run.
std::size_t Learner::steps_between_checks(std::size_t batch) const {
  constexpr double flops_between_checks = 4e10;
  const double rows = std::min(4 * static_cast<double>(losses_.columns),
                               std::ceil(flops_between_checks / compiled_.plan().flops_per_row));
  return ceil_div(static_cast<std::size_t>(rows), batch);
}

bool Learner::weights_are_finite() { return std::isfinite(row_sums(state_.row_range(0, 1))[0]); }

void Learner::begin_epoch(const EpochPlace& place) {
  drained_ = {0, place.loss_sum};
  losses_held_ = place.row_losses.size();
  if (losses_held_ > losses_.columns) {
    drained_.reported = std::accumulate(place.row_losses.begin(), place.row_losses.end(), place.loss_sum);
    losses_held_ = 0;
  }
  // The trained losses are only watched for NaN, so the reported ones may stand for them.
  for (std::size_t row = 0; row < losses_.rows && losses_held_ > 0; ++row)
    upload(place.row_losses, losses_.row_range(row, 1).column_range(0, losses_held_));
  copy(state_.reshaped(pending_.rows, pending_.columns), pending_);
}

void Learner::keep() {
  std::swap(pending_, kept_);
  has_kept_ = true;
}

void Learner::roll_back() {
  copy(has_kept_ ? kept_ : pending_, state_.reshaped(pending_.rows, pending_.columns));
  compiled_.load_weights(state_.row_range(0, 1));
  discard_step();
}

void Learner::discard_step() {
  if (std::exchange(copies_used_, 0) != 0) compiled_.backend().zero(gradients_);
  losses_held_ = 0;
  drained_ = {};
}

}  // namespace flatnet
