#include "solve/grids.hpp"

#include <cmath>
#include <optional>

#include "dataset/box.hpp"

namespace flatnet::equations {
namespace {

/// The share of a cell by which a coordinate may be off, as after it was printed with few digits.
constexpr double slack = 0.01;

/// Returns the range that evenly spaced values stand for. They may be the midpoints of cells, or leave out
/// the boundary, which other terms' points between `lowest` and `highest` then show.
std::optional<Box::Side> side_of(const std::set<double>& values, double lowest, double highest) {
  constexpr std::size_t fewest_values = 5;
  const double low = *values.begin();
  const double high = *values.rbegin();
  if (values.size() == 1) return Box::Side{"", low, low};
  const double cell = (high - low) / static_cast<double>(values.size() - 1);
  double place = 0;
  for (const double value : values) {
    if (values.size() < fewest_values || std::abs((value - low) / cell - place++) > slack)
      return std::nullopt;
  }
  for (const double margin : {0.5, 1.0}) {
    const bool reaches_low = std::abs((low - lowest) / cell - margin) < slack;
    const bool reaches_high = std::abs((highest - high) / cell - margin) < slack;
    const double beyond = margin == 1 ? 0 : cell / 2;
    if (reaches_low || reaches_high)
      return Box::Side{"", reaches_low ? lowest : low - beyond, reaches_high ? highest : high + beyond};
  }
  return Box::Side{"", low, high};
}

}  // namespace

Box box_of_grid(const PointSurvey& survey, const TermSample& term, const Network& network) {
  if (term.coordinates.empty() || term.is_drawn || term.has_varying_column || !term.has_derivative())
    return {};
  Box box;
  double points = 1;
  for (std::size_t input = 0; input < term.coordinates.size(); ++input) {
    const std::optional<Box::Side> side =
        side_of(term.coordinates[input], survey.lowest[input], survey.highest[input]);
    if (!side) return {};
    box.sides.push_back({network.labels().inputs[input], side->low, side->high});
    points *= static_cast<double>(term.coordinates[input].size());
  }
  if (points != static_cast<double>(term.points) || dimension_of(box) == 0) return {};
  for (const std::string& column : term.formulas->columns)
    box.sides.push_back({column, term.rows.begin()->second[box.sides.size()]});
  box.points = std::max(point_count(box), term.points);
  return box;
}

}  // namespace flatnet::equations
