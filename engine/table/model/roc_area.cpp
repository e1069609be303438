#include "table/model/roc_area.hpp"

#include <cmath>

namespace flatnet::table {

void RocArea::merge(std::vector<Point>& points, double least) {
  std::ranges::sort(points, {}, &Point::score);
  std::size_t count = 0;
  for (const Point next : points) {
    Point* const last = count > 0 ? &points[count - 1] : nullptr;
    const double own = next.positives + next.negatives;
    const double both = last == nullptr ? 0 : last->positives + last->negatives + own;
    if (last == nullptr || (last->score != next.score && both > least)) {
      points[count++] = next;
      continue;
    }
    if (std::isfinite(next.score - last->score)) last->score = std::lerp(last->score, next.score, own / both);
    last->positives += next.positives;
    last->negatives += next.negatives;
  }
  points.resize(count);
}

void RocArea::add(double score, bool is_positive) {
  if (std::isnan(score)) return;
  if (points_.size() >= most_) merge(points_, 2 * rows_ / merged_points);
  points_.push_back({score, is_positive ? 1.0 : 0.0, is_positive ? 0.0 : 1.0});
  ++rows_;
}

std::optional<double> RocArea::area() const {
  std::vector<Point> points = points_;
  merge(points, 0);
  double negatives = 0;
  double pairs_in_order = 0;
  for (const Point& point : points) {
    pairs_in_order += point.positives * (negatives + point.negatives / 2);
    negatives += point.negatives;
  }
  if (negatives == 0 || negatives == rows_) return std::nullopt;
  return pairs_in_order / negatives / (rows_ - negatives);
}

}  // namespace flatnet::table
