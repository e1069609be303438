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

/// Returns, for each term, points at which to check a solution. Some lie between a condition's point and the
/// nearest point of an equation. With several inputs, only a term with at least half as many points as the
/// largest is taken to fill the domain, and gets any.
std::vector<std::vector<double>> points_in_gaps(const PointSurvey& survey);

}  // namespace flatnet::equations
