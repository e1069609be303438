// Checks of a trainer's options and state, and that its ranks agree. dataset/checks.hpp checks the data.
#pragma once

#include "train/training_run.hpp"

namespace flatnet {

void check_options(const Network& network, const TrainOptions& options);
void check_state(const TrainerState& state, std::size_t weights, std::size_t unknowns);

/// Throws unless this rank has the same network, options, terms and position as rank 0. Ranks that differ
/// would wait for each other for ever, or sum gradients that do not belong together.
void check_ranks_agree(const char* operation, const TrainingRun& run, const FitOptions& fit,
                       std::span<const Term> terms = {});

/// Throws unless this rank has the same weights as rank 0.
void check_ranks_start_alike(Ranks& ranks, std::span<const double> weights);

}  // namespace flatnet
