#include "network/input_range.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/fail.hpp"

namespace flatnet {
namespace {

template <class T>
bool lies_outside(const Network& network, std::span<const T> row, double margin) {
  const auto& [lowest, highest] = network.input_range();
  check_has_range(network);
  if (row.size() != lowest.size())
    fail<UsageError>("the row has {} values, but the model has {} inputs", row.size(), lowest.size());
  if (!std::isfinite(margin) || margin < 0)
    fail<UsageError>("the margin is {}; it must be at least 0", margin);
  // A training row stays inside, although float32 may have rounded it then or now.
  const double rounding = sizeof(T) == sizeof(float) || network.precision() == DType::f32 ? FLT_EPSILON : 0;
  bool inside = true;
  for (std::size_t i = 0; i < row.size(); ++i) {
    const double slack = margin * (highest[i] - lowest[i]) + rounding * std::abs(row[i]);
    inside &= row[i] + slack >= lowest[i] && row[i] - slack <= highest[i];
  }
  return !inside;
}

}  // namespace

void check_has_range(const Network& network) {
  if (network.input_range().lowest.empty())
    fail(
        "the model does not know its inputs' range; it learns that when flatnet trains it on dense rows, or "
        "from Python's `with_input_range`");
}

InputRange joined(InputRange range, const InputRange& other) {
  if (range.lowest.empty()) return other;
  for (std::size_t input = 0; input < other.lowest.size(); ++input) {
    range.lowest[input] = std::min(range.lowest[input], other.lowest[input]);
    range.highest[input] = std::max(range.highest[input], other.highest[input]);
  }
  return range;
}

void Network::set_input_range(InputRange range) {
  const auto& [lowest, highest] = range;
  if (lowest.size() != highest.size() || (!lowest.empty() && lowest.size() != inputs()))
    fail("the range has {} lowest and {} highest values, but the network has {} inputs", lowest.size(),
         highest.size(), inputs());
  for (std::size_t i = 0; i < lowest.size(); ++i) {
    if (!std::isfinite(lowest[i]) || !std::isfinite(highest[i]) || lowest[i] > highest[i])
      fail("input {} has the range {} to {}; the ends must be finite and in order", i + 1, lowest[i],
           highest[i]);
  }
  input_range_ = std::move(range);
}

bool Network::is_outside(std::span<const float> row, double margin) const {
  return lies_outside(*this, row, margin);
}

bool Network::is_outside(std::span<const double> row, double margin) const {
  return lies_outside(*this, row, margin);
}

}  // namespace flatnet
