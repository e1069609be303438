#pragma once

#include "flatnet/trainer.hpp"
#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// Says which residual is still large beside the sizes that the solution really has, at its points or between
/// them. It is empty if none is. A run that ended by itself with such a residual becomes `Stop::stuck`.
std::string judge(const PointSurvey& survey, const Network& solution, Progress& last);

}  // namespace flatnet::equations
