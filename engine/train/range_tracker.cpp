#include "train/range_tracker.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/basics.hpp"
#include "core/limits.hpp"
#include "device/backend.hpp"
#include "flatnet/ops.hpp"
#include "host/kernels.hpp"
#include "host/threads.hpp"

namespace flatnet {
namespace {

void widen(InputRange& range, std::size_t input, double lowest, double highest) {
  range.lowest[input] = std::min(range.lowest[input], lowest);
  range.highest[input] = std::max(range.highest[input], highest);
}

/// Widens the range by rows on the host. If they hold an infinity, it changes nothing and returns false.
template <class T>
bool widen_quickly(InputRange& range, const Matrix& rows) {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  // Several narrow rows count as one long row, so that they fill whole vectors.
  const std::size_t joined = rows.stride == rows.columns && rows.columns < 64 && rows.rows >= 256 ? 16 : 1;
  const std::size_t width = joined * rows.columns;
  const std::size_t shares = host::threads_for(rows.size() / 4);
  // The threads' results lie a cache line apart.
  const std::size_t pitch = width + 16;
  std::vector<T> lowest(shares * pitch, infinity);
  std::vector<T> highest(shares * pitch, -infinity);
  host::in_parallel(shares, [&](host::Share share) {
    const Range own = share.of(rows.rows, joined);
    host::Extremes<T> block{
        rows.row<T>(own.start), own.count / joined,           width,
        joined * rows.stride,   &lowest[share.index * pitch], &highest[share.index * pitch]};
    host::find_extremes(&block);
    block.x += block.rows * block.stride;
    block.rows = 1;
    block.columns = own.count % joined * rows.columns;
    host::find_extremes(&block);
  });
  if (std::ranges::count(lowest, -infinity) + std::ranges::count(highest, infinity) > 0) return false;
  for (std::size_t part = 0; part < shares * joined; ++part) {
    const std::size_t start = part / joined * pitch + part % joined * rows.columns;
    for (std::size_t input = 0; input < rows.columns; ++input)
      widen(range, input, lowest[start + input], highest[start + input]);
  }
  return true;
}

}  // namespace

RangeTracker::RangeTracker(std::size_t inputs, InputRange start) : seen_(std::move(start)) {
  if (seen_.lowest.empty() && inputs <= limits::ranged_inputs)
    seen_ = {std::vector(inputs, HUGE_VAL), std::vector(inputs, -HUGE_VAL)};
}

void RangeTracker::add(const Tensor& inputs, const Tensor& weights) {
  if (seen_.lowest.empty() || inputs.rows() == 0 || inputs.is_sparse()) return;
  if (inputs.type() == DType::i64 || (weights.defined() && ops::min(weights).item() == 0))
    return add_carefully(inputs, weights);
  const Matrix rows = inputs.matrix();
  if (!rows.backend->is_host()) return add_on_device(inputs);
  if (!with_real(rows.type, [&]<class T>(T) { return widen_quickly<T>(seen_, rows); }))
    add_carefully(inputs, {});
}

void RangeTracker::add_carefully(const Tensor& inputs, const Tensor& weights) {
  const std::size_t width = inputs.columns();
  const std::size_t block = ceil_div(std::size_t{1} << 16, width);
  for (std::size_t first = 0; first < inputs.rows(); first += block) {
    const Range part{first, std::min(block, inputs.rows() - first)};
    const std::vector<double> values = inputs.view(part).to_vector<double>();
    const std::vector<double> counts = weights.defined()
                                           ? ops::max(weights.view(part), Per::row).to_vector<double>()
                                           : std::vector(part.count, 1.0);
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (counts[at / width] > 0 && std::isfinite(values[at]))
        widen(seen_, at % width, values[at], values[at]);
    }
  }
}

void RangeTracker::add_on_device(const Tensor& inputs) {
  if (!on_device_.defined() || on_device_.type() != inputs.type() ||
      on_device_.device().backend() != inputs.device().backend()) {
    seen_ = all_seen();
    std::vector start(3 * inputs.columns(), -HUGE_VAL);
    std::fill_n(start.begin(), inputs.columns(), HUGE_VAL);
    on_device_ = Tensor::from(start, {3, inputs.columns()}).to(inputs.type()).to(inputs.device());
  }
  const Tensor lowest = on_device_.view({0, 1});
  const Tensor highest = on_device_.view({1, 1});
  const Tensor found = on_device_.view({2, 1});
  // A column with NaN or an infinity is passed over.
  ops::map("x - x == 0 && x < old ? x : old", {{"x", ops::min(inputs, Per::column, found)}, {"old", lowest}},
           lowest);
  ops::map("x - x == 0 && x > old ? x : old", {{"x", ops::max(inputs, Per::column, found)}, {"old", highest}},
           highest);
}

InputRange RangeTracker::all_seen() const {
  InputRange all = seen_;
  if (!on_device_.defined()) return all;
  const std::vector<double> found = on_device_.to_vector<double>();
  for (std::size_t input = 0; input < all.lowest.size(); ++input)
    widen(all, input, found[input], found[all.lowest.size() + input]);
  return all;
}

void RangeTracker::share(Ranks& ranks) {
  const std::size_t width = seen_.lowest.size();
  if (width == 0) return;
  const InputRange own = all_seen();
  // Each rank fills in its own part of this table, so a sum gives every rank the whole of it.
  std::vector<double> table(2 * width * ranks.size());
  std::ranges::copy(own.highest, std::ranges::copy(own.lowest, &table[2 * width * ranks.rank()]).out);
  ranks.sum(table);
  for (std::size_t start = 0; start < table.size(); start += 2 * width) {
    for (std::size_t input = 0; input < width; ++input)
      widen(seen_, input, table[start + input], table[start + width + input]);
  }
}

InputRange RangeTracker::range() const {
  InputRange all = all_seen();
  return std::ranges::count(all.lowest, HUGE_VAL) > 0 ? InputRange() : all;
}

}  // namespace flatnet
