// Computes the area under a ROC curve in bounded memory. It is exact until that memory is full, and then
// within about 1e-4.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

namespace flatnet::table {

class RocArea {
 public:
  /// `sharers` is the number of curves that share the memory.
  explicit RocArea(std::size_t sharers)
      : most_(std::max<std::size_t>((1 << 18) / sharers, 2 * merged_points)) {}

  /// A score of NaN is ignored.
  void add(double score, bool is_positive);
  /// Returns nothing unless there are both positive and negative rows.
  [[nodiscard]] std::optional<double> area() const;

 private:
  static constexpr std::size_t merged_points = 4096;

  struct Point {
    double score;
    double positives;
    double negatives;
  };

  /// Sorts the points, and merges neighbours that have the same score, or at most `least` rows together.
  static void merge(std::vector<Point>& points, double least);

  std::size_t most_;
  double rows_ = 0;
  std::vector<Point> points_;
};

}  // namespace flatnet::table
