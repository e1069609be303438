// A sketch is a quick, rough solution. It corrects the estimated sizes, and gives the real network a start.
#pragma once

#include "solve/sizes.hpp"

namespace flatnet::equations {

/// Solves the problem roughly, at the sampled points, as a sum of a few fixed smooth functions. Such a sum
/// cannot jump between points, and takes only a few steps of Levenberg-Marquardt. If it nearly meets the
/// terms, this returns it and sets `sizes` from it. `names` names the inputs and the outputs.
std::optional<Network> sketch(const PointSurvey& survey, const Labels& names, const Unknowns& unknowns,
                              Sizes& sizes);

/// Returns the network after some training on the sketch's values, so that it starts near the solution.
Network fitted_to_sketch(const Network& network, const Network& sketch, const PointSurvey& survey);

/// Returns the scaling that takes values with centre 0 and spread 1 to the guess's centres and spreads.
Scaling output_scaling(const Guess& guess);
/// Returns the term with each residual divided by its size.
Term scaled_term(Term term, std::span<const double> sizes);

}  // namespace flatnet::equations
