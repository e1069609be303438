#pragma once

#include <algorithm>
#include <optional>
#include <vector>

namespace flatnet::table {

/// The area under a ROC curve, in bounded memory. It is exact until that is full, and then within about 1e-4.
class RocArea {
 public:
  /// One of so many, which share the memory.
  explicit RocArea(std::size_t among) : most_(std::max<std::size_t>((1 << 18) / among, 2 * merged_points)) {}

  /// A score of NaN is passed over.
  void add(double score, bool is_positive);
  /// Nothing unless there are rows of both kinds.
  [[nodiscard]] std::optional<double> area() const;

 private:
  static constexpr std::size_t merged_points = 4096;

  struct Point {
    double score;
    double positives;
    double negatives;
  };

  /// Sorts the points, and merges those that have one score, or fewer than `least` rows together.
  static void merge(std::vector<Point>& points, double least);

  std::size_t most_;
  double rows_ = 0;
  std::vector<Point> points_;
};

}  // namespace flatnet::table
