#pragma once

#include "solve/residual_probe.hpp"

// An optimiser needs values near 1, and equations come in physical units. So this does what a person does to
// make a problem dimensionless: it reads the outputs' ranges off the conditions, and balances the parts of
// each equation for the rest.
namespace flatnet::equations {

struct Sizes {
  Guess guess;                        ///< Its unknowns are the values to start from.
  std::vector<double> unknown_sizes;  ///< How far each may have to move.
};

/// `unknowns` has the network's own too. Those have been learnt, so they are never taken for wild guesses.
Sizes estimate_sizes(const PointSurvey& survey, const Network& network, const Unknowns& unknowns);

/// For each residual of each term, how large it is for a function that has the guess's sizes but is no
/// solution.
std::vector<std::vector<double>> residual_sizes(const PointSurvey& survey, const Sizes& sizes);

}  // namespace flatnet::equations
