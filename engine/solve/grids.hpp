// People write an energy's integral as its mean over an even grid. That sum is too coarse to be minimised: a
// network would cheat between its points. So `solve` integrates over the box that the grid stands for.
#pragma once

#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// Returns the box of a term that is not squared, has a derivative, and whose points are a whole, even grid
/// with no column that varies. For any other term it returns a box without sides.
Box box_of_grid(const PointSurvey& survey, const TermSample& term, const Network& network);

}  // namespace flatnet::equations
