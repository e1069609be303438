#pragma once

#include "solve/residual_probe.hpp"

// An optimiser needs values near 1, and equations come in physical units. So this does what a person does to
// make a problem dimensionless: it reads the outputs' ranges off the conditions, and balances the parts of
// each equation for the rest.
namespace flatnet::equations {

struct Sizes {
  Guess guess;                        ///< Its unknowns are the values to start from.
  std::vector<double> unknown_sizes;  ///< How far each may have to move.
  std::vector<double> first_spreads;  ///< As the terms alone suggest them, before any solution is measured.
};

/// `unknowns` has the network's own too. Those have been learnt, so they are never taken for wild guesses.
Sizes estimate_sizes(const PointSurvey& survey, const Network& network, const Unknowns& unknowns);

/// Makes the guess's centres and spreads those of a solution. One that is nearly constant keeps a share of
/// the guessed spread, or its rounding would count as a large residual.
void measure_outputs(const PointSurvey& survey, const Network& solution, Guess& guess);

/// The unknowns whose residuals are all met by setting unknowns to 0, whatever the outputs.
std::vector<std::size_t> undetermined_unknowns(const PointSurvey& survey, const Guess& guess);

/// For each residual of each term, how large it is for a function that has the guess's sizes but is no
/// solution.
std::vector<std::vector<double>> residual_sizes(const PointSurvey& survey, const Sizes& sizes);

}  // namespace flatnet::equations
