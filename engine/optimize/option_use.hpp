#pragma once

#include <span>

#include "flatnet/trainer.hpp"

// An option is used or refused. These are the rules, for every interface. An option that is at its default
// counts as not given.
namespace flatnet {

/// Whether the learning rate scales every step, so that it can have a schedule.
bool follows_rate(const Optimizer& optimizer);
/// Whether anything in training is drawn from the seed.
bool uses_seed(const TrainOptions& options);

/// Throws at an option that the optimiser or the other options leave without effect.
void check_options_apply(const TrainOptions& options);
/// Puts such options back to their defaults. Older checkpoints may have them.
void reset_idle_options(TrainOptions& options);
/// Throws at an option that only a data set can use.
void check_options_suit_terms(const TrainOptions& options, bool loss_was_given);
/// Throws at an option that `Trainer::step` cannot use. Those for the trainer's own loss may stay if it
/// `has_fitted` with them.
void check_options_suit_step(const TrainOptions& options, const StepOptions& step, bool has_fitted);

/// Whether only an OpenCL device can follow it.
bool needs_opencl(const Schedule& schedule);
/// Throws at a field that none of these devices can follow, or that the other fields leave without effect.
void check_schedule_applies(const Schedule& schedule, std::span<const Device> devices);

}  // namespace flatnet
