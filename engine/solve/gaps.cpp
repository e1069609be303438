#include "solve/gaps.hpp"

#include <algorithm>
#include <cmath>

namespace flatnet::equations {
namespace {

using Row = std::vector<double>;

struct Segment {
  const Row* from = nullptr;
  const Row* to = nullptr;
  double length = HUGE_VAL;
};

/// With every input scaled to [-1, 1].
double distance(const PointSurvey& survey, const Row& a, const Row& b) {
  double squares = 0;
  for (std::size_t input = 0; input < survey.lowest.size(); ++input)
    squares += std::pow((a[input] - b[input]) / survey.half_width(input), 2);
  return std::sqrt(squares);
}

/// The shortest segments that connect all of a sample's points, by Prim's method.
std::vector<Segment> spanning_tree(const PointSurvey& survey, const TermSample& term) {
  std::vector<Segment> open;
  for (const auto& entry : term.rows) open.push_back({.to = &entry.second});
  std::vector<Segment> tree;
  while (!open.empty()) {
    const auto nearest = std::ranges::min_element(open, {}, &Segment::length);
    const Row* const joined = nearest->to;
    if (nearest->from != nullptr && nearest->length > 0) tree.push_back(*nearest);
    open.erase(nearest);
    for (Segment& each : open) {
      if (const double length = distance(survey, *joined, *each.to); length < each.length)
        each = {joined, each.to, length};
    }
  }
  return tree;
}

bool has_derivative(const TermSample& term) {
  return term.weight > 0 &&
         std::ranges::any_of(term.formulas->leaves, [](const auto& leaf) { return !leaf.by.empty(); });
}

/// The further columns are interpolated too, unless the segment ends at another term's point.
void add_points(const Segment& segment, std::size_t shared_columns, std::vector<double>& values) {
  constexpr int points = 8;
  for (int point = 0; point < points; ++point) {
    for (std::size_t column = 0; column < segment.from->size(); ++column) {
      const double start = (*segment.from)[column];
      values.push_back(
          column < shared_columns ? std::lerp(start, (*segment.to)[column], (point + 0.5) / points) : start);
    }
  }
}

}  // namespace

std::vector<std::vector<double>> points_in_gaps(const PointSurvey& survey) {
  constexpr std::size_t fewest_points = 5;
  // A segment that is longer than so many usual ones may cross a hole in the domain.
  constexpr double longest_segment = 8;
  std::size_t most = 0;
  for (const TermSample& term : survey.terms) most = std::max(most, has_derivative(term) ? term.points : 0);
  std::vector<std::vector<double>> values(survey.terms.size());
  std::vector<double> reaches(survey.terms.size());
  for (std::size_t place = 0; place < values.size(); ++place) {
    const TermSample& term = survey.terms[place];
    if (!has_derivative(term) || term.points < std::max(fewest_points, most / 2)) continue;
    std::vector<Segment> tree = spanning_tree(survey, term);
    if (tree.size() + 1 < fewest_points) continue;
    std::ranges::sort(tree, {}, &Segment::length);
    reaches[place] = longest_segment * tree[tree.size() / 2].length;
    for (const Segment& segment : tree) {
      if (segment.length <= reaches[place]) add_points(segment, segment.from->size(), values[place]);
    }
  }
  for (std::size_t condition = 0; condition < values.size(); ++condition) {
    if (reaches[condition] > 0) continue;
    for (const auto& end : survey.terms[condition].rows) {
      Segment nearest;
      std::size_t owner = 0;
      for (std::size_t place = 0; place < values.size(); ++place) {
        if (reaches[place] == 0) continue;
        for (const auto& start : survey.terms[place].rows) {
          if (const double length = distance(survey, start.second, end.second); length < nearest.length) {
            nearest = {&start.second, &end.second, length};
            owner = place;
          }
        }
      }
      if (nearest.length > 0 && nearest.length <= reaches[owner])
        add_points(nearest, survey.lowest.size(), values[owner]);
    }
  }
  return values;
}

}  // namespace flatnet::equations
