// Judges whether a trained network really solves the equations.
#pragma once

#include "flatnet/trainer.hpp"
#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// Whether the solution's residuals are small enough for its outputs to have about the right sizes.
bool is_rough_solution(const PointSurvey& survey, const Network& solution);

/// Returns a warning that names a residual which is still large for the solution's sizes, at its points or
/// between them, or "" if none is. It also corrects `last`: a run that ended by itself with such a residual
/// becomes `Stop::stuck`. `is_scaled` tells whether its losses are of residuals divided by their sizes.
FLATNET_INTERNAL std::string judge(const PointSurvey& survey, const Network& solution, const Trainer& trainer,
                                   bool is_scaled, Progress& last);

}  // namespace flatnet::equations
