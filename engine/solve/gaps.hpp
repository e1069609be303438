#pragma once

#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// New points between a term's own, where training has never looked. A network can meet an equation at every
/// point and still jump between two of them.
///
/// Each term gets rows laid out as its sample's are. They lie on the lines that join neighbouring points, and
/// that join the conditions' points to their nearest. A term gets none unless it has a derivative and fills
/// the domain, as one with nearly the most points is taken to do.
std::vector<std::vector<double>> points_in_gaps(const PointSurvey& survey);

}  // namespace flatnet::equations
