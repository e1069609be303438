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

/// Returns the distance between two points, with every input scaled to [-1, 1].
double distance(const PointSurvey& survey, const Row& a, const Row& b) {
  double squares = 0;
  for (std::size_t input = 0; input < survey.lowest.size(); ++input)
    squares += std::pow((a[input] - b[input]) / survey.half_width(input), 2);
  return std::sqrt(squares);
}

/// Returns the minimum spanning tree of a sample's points, by Prim's method.
std::vector<Segment> spanning_tree(const PointSurvey& survey, const TermSample& term) {
  std::vector<Segment> open;
  open.reserve(term.rows.size());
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

/// The segments between a term's neighbouring points, and how far from each point the domain surely reaches.
struct Mesh {
  std::vector<Segment> segments;
  std::map<const Row*, double> reaches;
};

/// Returns an empty mesh unless the term has a derivative and enough points to stand for a domain. A segment
/// that is far longer than the median and than those beside it may cross a hole in the domain, and is left
/// out.
Mesh mesh_of(const PointSurvey& survey, const TermSample& term) {
  constexpr std::size_t fewest_segments = 4;
  if (term.weight == 0 || (term.is_squared() && !term.is_pointwise()) || !term.has_derivative()) return {};
  std::vector<Segment> tree = spanning_tree(survey, term);
  if (tree.size() < fewest_segments) return {};
  std::ranges::sort(tree, {}, &Segment::length);
  Mesh mesh;
  const double usual_reach = 8 * tree[tree.size() / 2].length;
  for (const Segment& segment : tree) {
    if (segment.length > std::max({usual_reach, mesh.reaches[segment.from], mesh.reaches[segment.to]}))
      continue;
    mesh.segments.push_back(segment);
    for (const Row* end : {segment.from, segment.to})
      mesh.reaches[end] = std::max(usual_reach, 4 * segment.length);
  }
  return mesh;
}

/// Appends evenly spaced points inside a segment. Only the first `shared_columns` are interpolated, since the
/// segment may end at another term's point.
void add_points(const Segment& segment, std::size_t points, std::size_t shared_columns,
                std::vector<double>& values) {
  for (std::size_t point = 1; point <= points; ++point) {
    const double share = static_cast<double>(point) / static_cast<double>(points + 1);
    for (std::size_t column = 0; column < segment.from->size(); ++column) {
      const double start = (*segment.from)[column];
      values.push_back(column < shared_columns ? std::lerp(start, (*segment.to)[column], share) : start);
    }
  }
}

}  // namespace

std::vector<double> further_points(const PointSurvey& survey, const TermSample& term) {
  constexpr std::size_t wanted_points = 500;
  std::vector<double> values;
  if (survey.lowest.size() > 1 || term.is_drawn || !term.is_pointwise() || term.has_varying_column ||
      term.points > term.rows.size())
    return values;
  const std::vector<Segment> segments = mesh_of(survey, term).segments;
  for (const Segment& segment : segments) add_points(segment, wanted_points / term.points - 1, 1, values);
  if (segments.empty() || !has_delay(survey, term)) return values;
  const auto start_of = [](const Segment& segment) { return std::min(*segment.from, *segment.to); };
  const Segment first = std::ranges::min(segments, {}, start_of);
  std::ranges::copy(points_towards(start_of(first), std::max(*first.from, *first.to)),
                    std::back_inserter(values));
  return values;
}

std::vector<double> points_towards(std::span<const double> start, std::span<const double> next) {
  constexpr int halvings = 16;
  std::vector<double> values;
  for (int halving = 1; halving <= halvings; ++halving) {
    for (std::size_t column = 0; column < start.size(); ++column)
      values.push_back(std::lerp(start[column], next[column], std::ldexp(1.0, -halving)));
  }
  return values;
}

std::vector<std::vector<double>> points_in_gaps(const PointSurvey& survey) {
  // 12 points cut a segment into 13 parts. That is a prime, so they rarely meet those of `further_points`.
  constexpr std::size_t points = 12;
  std::vector<Mesh> meshes;
  std::size_t most = 0;
  for (const TermSample& term : survey.terms) {
    if (!meshes.emplace_back(mesh_of(survey, term)).segments.empty()) most = std::max(most, term.points);
  }
  std::vector<std::vector<double>> values(meshes.size());
  for (std::size_t place = 0; place < meshes.size(); ++place) {
    if (survey.lowest.size() > 1 && 2 * survey.terms[place].points < most) meshes[place] = {};
    for (const Segment& segment : meshes[place].segments)
      add_points(segment, points, segment.from->size(), values[place]);
  }
  for (std::size_t condition = 0; condition < meshes.size(); ++condition) {
    if (!meshes[condition].segments.empty()) continue;
    for (const auto& end : survey.terms[condition].rows) {
      Segment nearest;
      std::size_t owner = 0;
      for (std::size_t place = 0; place < meshes.size(); ++place) {
        for (const Segment& segment : meshes[place].segments) {
          for (const Row* start : {segment.from, segment.to}) {
            const double length = distance(survey, *start, end.second);
            if (length >= nearest.length) continue;
            nearest = {start, &end.second, length};
            owner = place;
          }
        }
      }
      // A delay equation does not hold in its history.
      if (nearest.from != nullptr && nearest.length > 0 && !has_delay(survey, survey.terms[owner]) &&
          nearest.length <= meshes[owner].reaches[nearest.from])
        add_points(nearest, points, survey.lowest.size(), values[owner]);
    }
  }
  return values;
}

}  // namespace flatnet::equations
