#include "train/gradient_sums.hpp"

#include <array>

#include "network/layers.hpp"

namespace flatnet {

GradientSums::GradientSums(DeviceArrays& arrays)
    : arrays_(arrays), copies_(arrays.zeros(arrays.plan().gradient_copies, arrays.plan().gradient_stride())) {
  const Plan& plan = arrays.plan();
  const std::vector<Range> ranges = plan.dense_trainable();
  if (total_count(ranges) < total_count(plan.trainable())) lookups_.emplace(arrays);
  trained_ = {0, copies_.columns};
  if (plan.goal.members > 1 || ranges.empty()) return;
  trained_.start = plan.place_in_copy(ranges.front().start);
  trained_.count = plan.place_in_copy(ranges.back().start) + ranges.back().count - trained_.start;
}

void GradientSums::reserve(std::size_t copies) {
  if (copies <= copies_.rows) return;
  const Matrix more = arrays_.zeros(copies, copies_.columns);
  copy(copies_, more.row_range(0, copies_.rows));
  copies_ = more;
}

void GradientSums::prepare(Job& job, const Plan& plan) {
  if (!plan.overwrites_gradient()) clear_stale();
  job.filled_copies = used_;
  if (lookups_) job.lookups = &lookups_->sums();
  job.gradient = use(plan.copies_for(job.rows));
}

void GradientSums::clear_stale() {
  if (stale_ && used_ < copies_.rows) arrays_.backend().zero(copies_.row_range(used_, copies_.rows - used_));
  stale_ = false;
}

void GradientSums::set_aside(bool first) {
  move_copies_aside(first);
  if (lookups_) lookups_->set_aside(first);
}

void GradientSums::move_copies_aside(bool first) {
  if (!aside_) aside_ = arrays_.zeros(3, copies_.columns);
  if (first) arrays_.backend().zero(aside_);
  expr::Graph graph;
  const expr::Id total = graph.input(Update::weight);
  const expr::Id sum = graph.apply(expr::Op::add, total, graph.input(Update::gradient));
  const expr::Program rule = graph.program({sum, graph.constant(0), graph.constant(0)});
  arrays_.backend().update({&rule, {}, aside_, hand_over()});
}

void GradientSums::take_back() {
  move_copies_aside(false);
  if (lookups_) lookups_->take_back();
  copy(aside_.row_range(0, 1), use(1).row_range(0, 1));
}

void GradientSums::sum_over(Ranks& ranks) {
  if (empty()) clear_stale();
  const Matrix first = trained(copies_.row_range(0, 1));
  const bool has_copies = used_ > 1;
  if (has_copies) move_copies_aside(true);
  sum_over_ranks(ranks, has_copies ? trained(aside_.row_range(0, 1)) : first, first, on_host_);
  if (lookups_) lookups_->sum_over(ranks);
  used_ = 1;
}

void GradientSums::clip(const ClipRule& rule) {
  if (!aside_) aside_ = arrays_.zeros(3, copies_.columns);
  const Matrix parts = trained(aside_);
  arrays_.backend().update({&rule.squares, {}, parts, trained(hand_over())});
  Matrix sums = arrays_.row_sums(parts.row_range(1, 2));
  if (lookups_) {
    if (!squares_) squares_ = arrays_.zeros(1, 2);
    copy(sums, squares_);
    sums = squares_;
    lookups_->add_squares(rule, sums);
    lookups_->clip(rule, sums);
  }
  const std::array inputs{parts.row_range(0, 1), sums.column_range(0, 1), sums.column_range(1, 1)};
  arrays_.backend().map(rule.clipped, inputs, {&rule.norm, 1}, trained(use(1).row_range(0, 1)));
}

std::vector<double> GradientSums::sum() const {
  const std::vector<double> copies = download(copies_.row_range(0, used_));
  const Plan& plan = arrays_.plan();
  std::vector<double> sum = lookups_ ? download(lookups_->sums().gradient) : std::vector<double>();
  sum.resize(plan.weight_count());
  for (const Range own : plan.dense_trainable()) {
    for (std::size_t start = plan.place_in_copy(own.start); start < copies.size(); start += copies_.columns) {
      for (std::size_t i = 0; i < own.count; ++i) sum[own.start + i] += copies[start + i];
    }
  }
  return sum;
}

void GradientSums::restore(std::span<const double> sum) {
  clear();
  const Plan& plan = arrays_.plan();
  if (lookups_) lookups_->restore(sum);
  for (const auto [start, count] : plan.dense_trainable())
    upload(sum.subspan(start, count), use(1).row_range(0, 1).column_range(plan.place_in_copy(start), count));
  use(1);
}

void GradientSums::clear() {
  arrays_.backend().zero(copies_);
  if (lookups_) lookups_->clear();
  used_ = 0;
  stale_ = false;
}

}  // namespace flatnet
