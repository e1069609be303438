// A network can meet an equation at every point and still jump between two of them. These functions make new
// points on the segments that join neighbouring ones, as rows that are laid out like those of the term's
// sample.
#pragma once

#include "flatnet/export.h"
#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// Returns points to train on besides the term's own, if those are few. Only an equation of one input without
/// columns that vary gets any, since only that surely holds between its points.
FLATNET_INTERNAL std::vector<double> further_points(const PointSurvey& survey, const TermSample& term);

/// A delay equation's solution has a kink where its history ends. A network would smooth that kink within the
/// equation's first gap, and carry the error on. So such a term gets points that crowd towards its start.
inline bool has_delay(const PointSurvey& survey, const TermSample& term) {
  return survey.lowest.size() == 1 && !term.formulas->sites.empty();
}
/// Returns rows that halve the distance to `start` again and again, beginning at `next`.
std::vector<double> points_towards(std::span<const double> start, std::span<const double> next);

/// Returns, for each term, points at which to check a solution. Some lie between a condition's point and the
/// nearest point of an equation. With several inputs, only a term with at least half as many points as the
/// largest is taken to fill the domain, and gets any.
std::vector<std::vector<double>> points_in_gaps(const PointSurvey& survey);

}  // namespace flatnet::equations
