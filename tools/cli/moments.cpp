#include "moments.hpp"

#include <cmath>

#include "flatnet/ops.hpp"

namespace flatnet::cli {
namespace {

struct BlockMoments {
  std::vector<double> mean;
  std::vector<double> spread;
};

BlockMoments measure(const Tensor& values, Shape shape) {
  BlockMoments own;
  for (std::size_t channel = 0; shape.pixels() > 1 && channel < shape.channels; ++channel) {
    const Tensor plane = values.view({}, {channel * shape.pixels(), shape.pixels()});
    own.mean.push_back(ops::mean(plane).item());
    own.spread.push_back(ops::standard_deviation(plane, Per::all, ops::Form::population).item());
  }
  if (shape.pixels() == 1) {
    own.mean = ops::mean(values, Per::column).to_vector<double>();
    own.spread = ops::standard_deviation(values, Per::column, ops::Form::population).to_vector<double>();
  }
  // The blocks of a constant channel must have the very same mean, however their sums round.
  const std::vector<double> top = values.view({0, 1}).to_vector<double>();
  for (std::size_t i = 0; i < own.mean.size(); ++i) {
    if (own.spread[i] == 0) own.mean[i] = top[i * shape.pixels()];
  }
  return own;
}

}  // namespace

Moments::Moments(AllRows& rows, Side side, const Columns& columns, Shape shape)
    : mean(shape.channels), spread(shape.channels) {
  rows.for_each([&](const SampleBlock& samples, std::size_t first) {
    if (columns.empty()) return false;
    const Block& block = samples.side(side);
    const BlockMoments own = measure(block.numbers(columns, block.exact_type(), true), shape);
    const double share = static_cast<double>(block.rows()) / static_cast<double>(first + block.rows());
    for (std::size_t i = 0; i < mean.size(); ++i) {
      const double within = std::hypot(std::sqrt(1 - share) * spread[i], std::sqrt(share) * own.spread[i]);
      spread[i] = std::hypot(within, std::sqrt(share * (1 - share)) * (own.mean[i] - mean[i]));
      mean[i] = std::lerp(mean[i], own.mean[i], share);
    }
    return true;
  });
  for (std::size_t i = 0; i < mean.size(); ++i) {
    constant &= spread[i] == 0;
    // Within such a spread, float32 has only a few hundred values. Timestamps are like this.
    needs_float64 |= spread[i] > 0 && spread[i] < std::abs(mean[i]) * 0x1p-15;
    if (spread[i] < 1e-30) spread[i] = 1;
  }
}

Moments Moments::among(std::size_t channels, const std::vector<std::size_t>& places) const {
  Moments all = *this;
  all.mean.assign(channels, 0);
  all.spread.assign(channels, 1);
  for (std::size_t i = 0; i < places.size(); ++i) {
    all.mean[places[i]] = mean[i];
    all.spread[places[i]] = spread[i];
  }
  return all;
}

void Moments::repeat(std::size_t channels) {
  mean = std::vector(channels, mean[0]);
  spread = std::vector(channels, spread[0]);
}

Scaling Moments::to_standard() const {
  Scaling scaling{mean, spread};
  for (double& factor : scaling.multiply) factor = 1 / factor;
  return scaling;
}

Scaling Moments::from_standard() const {
  Scaling scaling{mean, spread};
  for (std::size_t i = 0; i < mean.size(); ++i) scaling.subtract[i] = -mean[i] / spread[i];
  return scaling;
}

}  // namespace flatnet::cli
