#pragma once

#include "solve/point_survey.hpp"

namespace flatnet::equations {

// A network can meet an equation at every point and still jump between two of them. These give new points on
// the lines that join neighbouring ones, as rows that are laid out as the term's sample is.

/// To train on besides the term's own, if those are few. They are only for an equation of one input without
/// further columns, since it surely holds between its points.
std::vector<double> further_points(const PointSurvey& survey, const TermSample& term);

/// For each term, to check a solution at. They also lie between the conditions' points and their nearest.
/// With several inputs, only a term with nearly the most points is taken to fill the domain, and gets any.
std::vector<std::vector<double>> points_in_gaps(const PointSurvey& survey);

}  // namespace flatnet::equations
