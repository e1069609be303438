// Estimates the sizes of a problem's outputs, unknowns and residuals. An optimiser needs values near 1, and
// equations come in physical units. So this does what a person does to make a problem dimensionless: it reads
// the outputs' ranges off the conditions, and balances the parts of each equation for the rest.
#pragma once

#include "solve/residual_probe.hpp"

namespace flatnet::equations {

struct Sizes {
  Guess guess;                        ///< Its unknowns are the values to start from.
  std::vector<double> unknown_sizes;  ///< How far each unknown may have to move.
  /// The spreads that the terms suggest, before any solution is measured.
  std::vector<double> first_spreads;
};

/// `unknowns` includes the network's own. Those have been learnt, so they are never replaced as wild guesses.
Sizes estimate_sizes(const PointSurvey& survey, const Network& network, const Unknowns& unknowns);

/// Sets the guess's centres and spreads to those of a solution. An output that is nearly constant keeps a
/// share of its guessed spread, or its rounding would count as a large residual.
void measure_outputs(const PointSurvey& survey, const Network& solution, Guess& guess);

/// Whether every multiple of a solution is a solution too, as for a Rayleigh quotient with fixed ends.
bool is_scale_free(const PointSurvey& survey, Guess guess);

/// Returns the unknowns whose residuals are all met by setting unknowns to 0, whatever the outputs are.
std::vector<std::size_t> undetermined_unknowns(const PointSurvey& survey, const Guess& guess);

/// Returns, for each residual of each term, how large it is for a function that has the guess's sizes but is
/// no solution.
std::vector<std::vector<double>> residual_sizes(const PointSurvey& survey, const Sizes& sizes);

}  // namespace flatnet::equations
