// The steps that prepare a run of `solve`. The library's call shares them with the program, which adds files,
// checkpoints and ranks.
#pragma once

#include "flatnet/export.h"
#include "solve/point_survey.hpp"
#include "table/model/train_start.hpp"

namespace flatnet::equations {

/// Returns a network with the right names and unknowns, with which the points can be read. It is `from` if
/// that is given.
FLATNET_INTERNAL Network outline(const table::RunSettings& job, const std::vector<std::string>& inputs,
                                 const std::vector<std::string>& outputs, std::optional<Network> from);

/// Returns the scaled network, the options and the epochs of a new run. The checkpoint's notes get the
/// residuals' sizes.
FLATNET_INTERNAL table::TrainStart solve_start(const table::RunSettings& job, Network outline, bool is_new,
                                               const PointSurvey& survey);

/// Whether the run of these notes scales its residuals. Only such a run trains on `further_points`.
FLATNET_INTERNAL bool is_scaled(const Notes& notes);
/// Returns the terms with each residual divided by its size, if the notes hold sizes.
FLATNET_INTERNAL std::vector<Term> scaled_terms(std::vector<Term> terms, const Notes& notes);
/// Returns validation terms, each scaled as the training term that has the same residuals.
std::vector<Term> scaled_like(std::vector<Term> validation, const std::vector<Term>& terms,
                              const Notes& notes);

}  // namespace flatnet::equations
