#include "run/gradient_sums.hpp"

#include <array>

namespace flatnet {

GradientSums::GradientSums(DeviceArrays& arrays)
    : arrays_(arrays), copies_(arrays.zeros(arrays.plan().gradient_copies, arrays.plan().gradient_stride())) {
  const std::vector<Range> ranges = arrays.plan().trainable();
  trained_ = {ranges.front().start, ranges.back().start + ranges.back().count - ranges.front().start};
  if (arrays.plan().goal.members > 1) trained_ = {0, copies_.columns};
}

void GradientSums::reserve(std::size_t copies) {
  if (copies <= copies_.rows) return;
  const Matrix more = arrays_.zeros(copies, copies_.columns);
  copy(copies_, more.row_range(0, copies_.rows));
  copies_ = more;
}

void GradientSums::prepare(Job& job, const Plan& plan) {
  if (!plan.overwrites_gradient) clear_stale();
  job.filled_copies = used_;
  job.gradient = use(plan.copies_for(job.rows));
}

void GradientSums::clear_stale() {
  if (stale_ && used_ < copies_.rows) arrays_.backend().zero(copies_.row_range(used_, copies_.rows - used_));
  stale_ = false;
}

void GradientSums::set_aside(bool first) {
  if (!aside_) aside_ = arrays_.zeros(3, copies_.columns);
  if (first) arrays_.backend().zero(aside_);
  expr::Graph graph;
  const expr::Id total = graph.input(Update::weight);
  const expr::Id sum = graph.apply(expr::Op::add, total, graph.input(Update::gradient));
  const expr::Program rule = graph.program({sum, graph.constant(0), graph.constant(0)});
  arrays_.backend().update({&rule, {}, aside_, hand_over()});
}

void GradientSums::take_back() {
  set_aside(false);
  copy(aside_.row_range(0, 1), use(1).row_range(0, 1));
}

void GradientSums::sum_over(Ranks& ranks) {
  if (empty()) clear_stale();
  const Matrix first = trained(copies_.row_range(0, 1));
  const bool has_copies = used_ > 1;
  if (has_copies) set_aside(true);
  const Matrix own = has_copies ? trained(aside_.row_range(0, 1)) : first;
  const Matrix on_host =
      own.backend->is_host() ? own : on_host_.matrix(*Device::host().backend(), own.type, 1, own.columns);
  if (!same_view(own, on_host)) copy(own, on_host);
  with_real(own.type, [&]<class T>(T) { ranks.sum(std::span(on_host.row<T>(), on_host.columns)); });
  if (!same_view(on_host, first)) copy(on_host, first);
  used_ = 1;
}

void GradientSums::clip(const ClipRule& rule) {
  if (!aside_) aside_ = arrays_.zeros(3, copies_.columns);
  const Matrix parts = trained(aside_);
  arrays_.backend().update({&rule.squares, {}, parts, trained(hand_over())});
  const Matrix sums = arrays_.row_sums(parts.row_range(1, 2));
  const std::array inputs{parts.row_range(0, 1), sums.column_range(0, 1), sums.column_range(1, 1)};
  arrays_.backend().map(rule.clipped, inputs, {&rule.norm, 1}, trained(use(1).row_range(0, 1)));
}

std::vector<double> GradientSums::take() {
  const std::vector<double> copies = download(copies_.row_range(0, used_));
  std::vector<double> sum(arrays_.plan().goal.members > 1 ? copies_.columns : arrays_.plan().weight_count());
  for (std::size_t start = 0; start < copies.size(); start += copies_.columns) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += copies[start + i];
  }
  clear();
  return sum;
}

void GradientSums::clear() {
  arrays_.backend().zero(copies_);
  used_ = 0;
  stale_ = false;
}

}  // namespace flatnet
