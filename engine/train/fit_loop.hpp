// The loop of one call of `fit`. Its epochs are either passes in mini-batches or single steps of a minimiser.
// The loop also validates, calls the callbacks, and watches for an interrupt or a divergence.
#pragma once

#include "train/epoch_log.hpp"

namespace flatnet {

/// Runs the epochs that `fit` asks for, and returns the last progress. The plans must be prepared, and each
/// part of the loss must be attached to its feed.
Progress run_epochs(TrainingRun& run, const PlanKeeper& plans, EpochLog& log, std::span<Feed> feeds,
                    const LossParts& parts, const FitOptions& fit);

}  // namespace flatnet
