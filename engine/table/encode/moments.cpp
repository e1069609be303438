#include "table/encode/moments.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/basics.hpp"
#include "dataset/steps.hpp"
#include "device/sparse_rows.hpp"
#include "flatnet/ops.hpp"

namespace flatnet::table {
namespace {

/// An outlier, such as the placeholder 999999 or 9999-12-31, is more than this many times as far from the
/// median as the next nearer value. A long tail has no such gap.
constexpr double outlier_gap = 50;

struct BlockMoments {
  std::vector<double> mean;
  std::vector<double> spread;
  std::vector<double> lowest{};
  std::vector<double> highest{};
};

/// Returns the result of a reduction for each channel.
template <class Reduce>
std::vector<double> by_channel(const Tensor& values, Shape shape, const Reduce& reduce) {
  if (shape.pixels() == 1) return reduce(values, Per::column).template to_vector<double>();
  std::vector<double> results(shape.channels);
  for (std::size_t channel = 0; channel < shape.channels; ++channel)
    results[channel] = reduce(values.view({}, {channel * shape.pixels(), shape.pixels()}), Per::all).item();
  return results;
}

BlockMoments measure_as_they_are(const Tensor& values, Shape shape) {
  return {by_channel(values, shape, [](const Tensor& x, Per per) { return ops::mean(x, per); }),
          by_channel(values, shape, [](const Tensor& x, Per per) {
            return ops::standard_deviation(x, per, ops::Form::population);
          })};
}

/// The squares of values such as 1e-25 vanish in float32, so those are measured in a unit of their own size.
void measure_extremes_again(const Tensor& values, Shape shape, BlockMoments& own) {
  const auto is_ordinary = [](double spread) { return spread > 0x1p-40 && spread < 0x1p40; };
  if (std::ranges::all_of(own.spread, is_ordinary)) return;
  const std::vector<double>& lowest = own.lowest;
  const std::vector<double>& highest = own.highest;
  for (std::size_t i = 0; i < own.spread.size(); ++i) {
    if (lowest[i] == highest[i]) own.spread[i] = 0;
    if (lowest[i] == highest[i] || is_ordinary(own.spread[i])) continue;
    const double unit = std::ldexp(1.0, std::ilogb(std::max(-lowest[i], highest[i])));
    const Tensor channel = values.view({}, {i * shape.pixels(), shape.pixels()}).to(DType::f64);
    const BlockMoments scaled = measure_as_they_are(ops::divide(channel, unit), {1, 1, shape.pixels()});
    own.mean[i] = scaled.mean[0] * unit;
    own.spread[i] = scaled.spread[0] * unit;
  }
}

BlockMoments measure(const Tensor& values, Shape shape) {
  BlockMoments own = measure_as_they_are(values, shape);
  own.lowest = by_channel(values, shape, [](const Tensor& x, Per per) { return ops::min(x, per); });
  own.highest = by_channel(values, shape, [](const Tensor& x, Per per) { return ops::max(x, per); });
  measure_extremes_again(values, shape, own);
  // The blocks of a constant channel must have the very same mean, however their sums round.
  const std::vector<double> top = values.view({0, 1}).to_vector<double>();
  for (std::size_t i = 0; i < own.mean.size(); ++i) {
    if (own.spread[i] == 0) own.mean[i] = top[i * shape.pixels()];
  }
  return own;
}

}  // namespace

Moments::Moments(AllRows& rows, const Values& values_of, Shape shape, bool with_reservoirs)
    : mean(shape.channels),
      spread(shape.channels),
      lowest(shape.channels, HUGE_VAL),
      highest(shape.channels, -HUGE_VAL),
      reservoirs(with_reservoirs ? shape.channels : 0, Reservoir(shape.channels + 1)) {
  if (shape.channels == 0) return;
  std::size_t count = 0;
  rows.for_each([&](const SampleBlock& block) {
    const Tensor values = by_step(values_of(block), std::max<std::size_t>(1, shape.steps));
    if (values.rows() == 0) return;
    const BlockMoments own = measure(values, shape.step());
    with_real(values.type(), [&]<class T>(T) {
      const Matrix matrix = values.matrix();
      for (std::size_t row = 0; row < matrix.rows; ++row) {
        for (std::size_t i = 0; i < reservoirs.size(); ++i) reservoirs[i].add(matrix.row<T>(row)[i]);
      }
    });
    count += values.rows();
    const double share = static_cast<double>(values.rows()) / static_cast<double>(count);
    for (std::size_t i = 0; i < mean.size(); ++i) {
      const double within = std::hypot(std::sqrt(1 - share) * spread[i], std::sqrt(share) * own.spread[i]);
      spread[i] = std::hypot(within, std::sqrt(share * (1 - share)) * (own.mean[i] - mean[i]));
      mean[i] = std::lerp(mean[i], own.mean[i], share);
      lowest[i] = std::min(lowest[i], own.lowest[i]);
      highest[i] = std::max(highest[i], own.highest[i]);
    }
  });
  for (std::size_t i = 0; i < reservoirs.size(); ++i) {
    reservoirs[i].sort();
    leave_out_outliers(i);
  }
  for (std::size_t i = 0; i < mean.size(); ++i) {
    constant &= spread[i] == 0;
    // Within so small a spread around the mean, float32 has only a few hundred values. Timestamps are like
    // this.
    needs_float64 |= spread[i] > 0 && spread[i] < std::abs(mean[i]) * 0x1p-15;
    if (spread[i] == 0) {
      spread[i] = 1;
      continue;
    }
    // Near the ends of float32's range, a scaling factor or a small error would overflow or underflow.
    needs_float64 |= spread[i] < 1e-30 || spread[i] > 1e30;
    if (spread[i] < std::numeric_limits<float>::min()) below_float32 = i * shape.pixels();
  }
}

void Moments::leave_out_outliers(std::size_t channel) {
  const double median = reservoirs[channel].quantile(0.5);
  std::vector<double> distances = reservoirs[channel].distances_from(median);
  distances.push_back(std::max(highest[channel] - median, median - lowest[channel]));
  const auto tail = distances.end() - std::min(std::ssize(distances), 3 + std::ssize(distances) / 20);
  const auto last = std::adjacent_find(tail, distances.end(),
                                       [](double near, double far) { return far > outlier_gap * near; });
  if (last == distances.end()) return;
  std::vector<double> usual = reservoirs[channel].values();
  std::erase_if(usual, [&](double value) { return std::abs(value - median) > *last; });
  const BlockMoments own = measure(Tensor::over(usual, {usual.size(), 1}), {1});
  mean[channel] = own.mean[0];
  spread[channel] = own.spread[0];
  has_outliers = true;
}

std::optional<double> Moments::lone_outlier(std::size_t channel) const {
  const double median = reservoirs[channel].quantile(0.5);
  const double value =
      highest[channel] - median > median - lowest[channel] ? highest[channel] : lowest[channel];
  std::vector<double> distances = reservoirs[channel].distances_from(median);
  const std::size_t copies = std::erase(distances, std::abs(value - median));
  // Among a few other values, such a gap may be chance.
  if (distances.size() < 19 * std::max<std::size_t>(copies, 1)) return std::nullopt;
  return std::abs(value - median) > outlier_gap * distances.back() ? std::optional(value) : std::nullopt;
}

Moments Moments::among(std::size_t channels, const std::vector<std::size_t>& places) const {
  Moments all = *this;
  all.mean.assign(channels, 0);
  all.spread.assign(channels, 1);
  all.lowest = all.mean;
  all.highest = all.spread;
  all.reservoirs.assign(reservoirs.empty() ? 0 : channels, Reservoir());
  for (std::size_t i = 0; i < places.size(); ++i) {
    all.mean[places[i]] = mean[i];
    all.spread[places[i]] = spread[i];
    all.lowest[places[i]] = lowest[i];
    all.highest[places[i]] = highest[i];
    if (!reservoirs.empty()) all.reservoirs[places[i]] = reservoirs[i];
  }
  return all;
}

void Moments::repeat(std::size_t channels) {
  for (auto* values : {&mean, &spread, &lowest, &highest}) *values = std::vector(channels, values->front());
}

Scaling Moments::to_standard() const {
  Scaling scaling{mean, spread};
  for (double& factor : scaling.multiply) factor = 1 / factor;
  return scaling;
}

Scaling Moments::to_quartiles() const {
  Scaling scaling = to_standard();
  for (std::size_t i = 0; i < reservoirs.size(); ++i) {
    const double between = reservoirs[i].quantile(0.75) - reservoirs[i].quantile(0.25);
    scaling.subtract[i] = reservoirs[i].quantile(0.5);
    if (reservoirs[i].values().empty() || lowest[i] == highest[i]) continue;
    // A column that is mostly one value has nothing between its quartiles, so its other values give the size.
    const std::vector<double> others = reservoirs[i].distances_from(scaling.subtract[i]);
    const double usual = others.empty() ? highest[i] - lowest[i] : others[others.size() * 9 / 10];
    scaling.multiply[i] = between > 1e-3 * spread[i] ? 1 / between : 2 / usual;
  }
  return scaling;
}

Scaling Moments::from_standard() const {
  Scaling scaling{mean, spread};
  for (std::size_t i = 0; i < mean.size(); ++i) scaling.subtract[i] = -mean[i] / spread[i];
  return scaling;
}

Moments sparse_moments(AllRows& rows, const Columns& columns) {
  std::vector<double> sums(columns.size());
  std::vector<double> counts(columns.size());
  rows.for_each([&](const SampleBlock& block) {
    const Tensor values = block.data.numbers(columns, DType::f64, true);
    for (std::size_t row = 0; row < values.rows(); ++row) {
      const SparseRow<double> own(values.stored(), row);
      for (std::size_t k = 0; k < own.count; ++k) {
        const auto column = static_cast<std::size_t>(own.columns[k]);
        sums[column] += std::abs(own.values[k]);
        counts[column] += own.values[k] != 0 ? 1 : 0;
      }
    }
  });
  const auto count = static_cast<double>(rows.count());
  std::vector<double> sizes(columns.size());
  bool has_small = false;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = sums[i] / std::max(counts[i], 1.0);
    has_small |= sizes[i] < 1e-4 && counts[i] > count / 2;
  }
  // Counts and tf-idf stay within these bounds, even where a rare word has an extreme value.
  const bool has_large = std::ranges::max(sums) > 100 * count;
  Moments moments(rows, {}, {0});
  if (!has_large && !has_small && std::ranges::max(sizes) >= 1e-3) return moments;
  moments = moments.among(sizes.size(), {});
  moments.highest = sizes;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 0) moments.spread[i] = sizes[i];
    moments.needs_float64 |= moments.spread[i] < 1e-30 || moments.spread[i] > 1e30;
  }
  return moments;
}

}  // namespace flatnet::table
