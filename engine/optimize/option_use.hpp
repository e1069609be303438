// A training option that could have no effect is an error, in every interface. These are the rules. An option
// that is at its default counts as not given.
#pragma once

#include <string_view>

#include "flatnet/trainer.hpp"

namespace flatnet {

/// If the option was given, throws a `UsageError` which says why it would have no effect.
void refuse_if(bool is_given, std::string_view name, std::string_view reason);

/// Whether the learning rate scales every step, so that it can have a schedule.
bool follows_rate(const Optimizer& optimizer);
/// Whether anything in training is drawn from the seed.
bool uses_seed(const TrainOptions& options);

/// Throws if the optimiser or the other options leave an option without effect.
void check_options_apply(const TrainOptions& options);
/// Puts such options back to their defaults. Older checkpoints may have them.
void reset_idle_options(TrainOptions& options);
/// Throws if an option is given that only a data set can use.
void check_options_suit_terms(const TrainOptions& options, bool loss_was_given);
/// Throws if an option is given that `Trainer::step` cannot use. The options of the trainer's own loss are
/// allowed if the trainer `has_fitted` with them.
void check_options_suit_step(const TrainOptions& options, const StepOptions& step, bool has_fitted);

}  // namespace flatnet
