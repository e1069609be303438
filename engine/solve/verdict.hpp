#pragma once

#include "flatnet/trainer.hpp"
#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// Whether its residuals are small enough for its outputs to have about the right sizes.
bool is_rough_solution(const PointSurvey& survey, const Network& solution);

/// Says which residual is still large beside the sizes that the solution really has, at its points or between
/// them. It is empty if none is. A run that ended by itself with such a residual becomes `Stop::stuck`.
std::string judge(const PointSurvey& survey, const Network& solution, Progress& last);

}  // namespace flatnet::equations
