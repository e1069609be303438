#pragma once

#include "solve/sizes.hpp"

namespace flatnet::equations {

/// Solves the problem roughly, at the sampled points, as a sum of a few fixed smooth functions. Such a sketch
/// cannot jump between points, and takes only a few steps of Levenberg-Marquardt. If it nearly meets the
/// terms, this returns it and makes the sizes those that it has. `names` has the inputs and the outputs.
std::optional<Network> sketch(const PointSurvey& survey, const Labels& names, const Unknowns& unknowns,
                              Sizes& sizes);

/// The network after some training on the sketch's values, so that it starts near the solution.
Network fitted_to_sketch(const Network& network, const Network& sketch, const PointSurvey& survey);

/// Takes values near 0 with a spread of 1 to the guess's.
Scaling output_scaling(const Guess& guess);
/// With each residual divided by its size.
Term scaled_term(Term term, std::span<const double> sizes);

}  // namespace flatnet::equations
