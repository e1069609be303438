// Judges a solution of terms that are not squared. Unlike a residual, an energy has no right value to compare
// with.
#pragma once

#include "flatnet/trainer.hpp"
#include "solve/sizes.hpp"

namespace flatnet::equations {

/// Returns a warning if the solution may not be the energy's minimum, and otherwise "". `sizes` are measured
/// on the solution.
std::string energy_warning(const PointSurvey& survey, const Network& solution, const Sizes& sizes,
                           const Trainer& trainer, Stop stop);

}  // namespace flatnet::equations
