#include "train/loss_log.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "network/layers.hpp"

namespace flatnet {

double report_scale_for(const FlatNetwork& network, Loss loss) {
  if (!has_output_scaling(network) || loss == Loss::formula) return 1;
  double spread = 0;
  for (const double factor : std::span(network.weights).last(network.layer_shapes.back().channels))
    spread = std::max(spread, std::abs(factor));
  const int exponent = std::isnormal(spread) ? std::ilogb(spread) : 0;
  return network.precision == DType::f64 || std::abs(exponent) <= 32
             ? 1
             : std::ldexp(1.0, -std::clamp(exponent, -126, 126));
}

LossLog::LossLog(DeviceArrays& arrays, Ranks* ranks, double report_scale, bool in_float64)
    : arrays_(arrays),
      ranks_(ranks),
      report_scale_(report_scale),
      on_host_(in_float64 && arrays.plan().type() == DType::f32) {
  const Plan& plan = arrays.plan();
  const std::size_t largest = plan.device.buffer_bytes / size_of(plan.type()) / 2;
  const std::size_t wanted = std::clamp<std::size_t>(256 * plan.goal.members, 1 << 16, 1 << 22);
  rows_ = arrays.zeros(2, std::max(plan.goal.members, std::min(largest, wanted)));
}

void LossLog::prepare(Job& job, std::size_t count) {
  if (pending_ + count > capacity()) drain();
  job.losses = rows_.column_range(pending_, count);
  job.report_scale = report_scale_;
  pending_ += count;
}

void LossLog::mark(std::size_t count) {
  // A later drain would mix the losses before the mark with those that `rewind` may have to forget.
  if (pending_ + count > capacity()) drain();
  marked_pending_ = pending_;
  marked_drained_ = drained_;
}

void LossLog::rewind() {
  pending_ = marked_pending_;
  drained_ = marked_drained_;
}

void LossLog::drain() {
  if (pending_ == 0) return;
  const Matrix pending = rows_.column_range(0, std::exchange(pending_, 0));
  std::vector<double> sums = download(on_host_ ? pending : arrays_.row_sums(pending));
  if (on_host_) {
    const auto middle = sums.begin() + static_cast<std::ptrdiff_t>(pending.columns);
    sums = {std::reduce(sums.begin(), middle), std::reduce(middle, sums.end())};
  }
  const auto members = static_cast<double>(arrays_.plan().goal.members);
  drained_.trained += sums[0] / members;
  drained_.reported += sums[1] * unit() / members;
}

LossSums LossLog::take() {
  drain();
  std::array sums{std::exchange(drained_.trained, 0), drained_.reported};
  if (ranks_ != nullptr) ranks_->sum(sums);
  return {sums[0], sums[1]};
}

EpochPlace LossLog::place() {
  if (ranks_ != nullptr) {
    drain();
    double sum = drained_.reported;
    ranks_->sum({&sum, 1});
    return {.loss_sum = sum};
  }
  return {.loss_sum = drained_.reported,
          .row_losses = download(rows_.row_range(1, 1).column_range(0, pending_)),
          .loss_unit = unit()};
}

void LossLog::begin_epoch(const EpochPlace& place) {
  drained_ = {0, place.loss_sum};
  pending_ = place.row_losses.size();
  if (pending_ > capacity() || place.loss_unit != unit()) {
    drained_.reported += std::reduce(place.row_losses.begin(), place.row_losses.end()) * place.loss_unit;
    pending_ = 0;
  }
  // The place holds the losses of all the ranks, which must count once.
  if (ranks_ != nullptr && ranks_->rank() > 0) clear();
  // The trained losses are only watched for NaN, so the reported ones may stand for them.
  for (std::size_t row = 0; row < rows_.rows && pending_ > 0; ++row)
    upload(place.row_losses, rows_.row_range(row, 1).column_range(0, pending_));
}

void LossLog::clear() {
  pending_ = 0;
  drained_ = {};
}

}  // namespace flatnet
