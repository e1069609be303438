// Keeps a bounded, repeatable random sample of a stream of numbers (reservoir sampling), for quantiles.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/random.hpp"

namespace flatnet::table {

class Reservoir {
 public:
  /// `sharers` is the number of reservoirs that share a fixed amount of memory.
  explicit Reservoir(std::size_t sharers = 1)
      : most_(std::clamp<std::size_t>((1 << 20) / sharers, 32, 4096)) {}

  void add(double value) {
    if (++seen_ <= most_) return values_.push_back(value);
    const std::size_t place = random::draw(0, seen_) % seen_;
    if (place < most_) values_[place] = value;
  }
  /// Call this after the last `add`, and before the calls below.
  void sort() { std::ranges::sort(values_); }

  [[nodiscard]] const std::vector<double>& values() const { return values_; }
  /// Returns 0 if there are no values.
  [[nodiscard]] double quantile(double share) const {
    if (values_.empty()) return 0;
    return values_[std::min(values_.size() - 1,
                            static_cast<std::size_t>(share * static_cast<double>(values_.size())))];
  }
  /// Returns the distances from `centre` of the values that differ from it, in ascending order.
  [[nodiscard]] std::vector<double> distances_from(double centre) const {
    std::vector<double> distances;
    for (const double value : values_) {
      if (value != centre) distances.push_back(std::abs(value - centre));
    }
    std::ranges::sort(distances);
    return distances;
  }
  [[nodiscard]] std::size_t distinct() const {
    std::size_t count = 0;
    for (std::size_t i = 0; i < values_.size(); ++i) count += i == 0 || values_[i] != values_[i - 1] ? 1 : 0;
    return count;
  }

 private:
  std::size_t most_;
  std::size_t seen_ = 0;
  std::vector<double> values_;
};

}  // namespace flatnet::table
