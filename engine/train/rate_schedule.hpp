// The learning rate's schedule: a warm-up over the first steps, and a decay over the epochs. The schedule's
// position is part of the trainer's state, so that a checkpoint keeps it.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "train/training_run.hpp"

namespace flatnet {

/// Plans so many further epochs. A cosine decay starts again from the full rate if they reach past the epochs
/// planned so far: stretching the old curve would leave a loop of short calls with a rate of nearly 0.
inline void plan_epochs(TrainerState& state, std::size_t epochs) {
  const std::size_t end = state.epochs + std::min(epochs, Range::to_end - state.epochs);
  if (end > state.planned_epochs || state.decay_start > state.epochs) state.decay_start = state.epochs;
  state.planned_epochs = end;
}

/// Returns the share of the full rate that the warm-up allows for the next step, or for one `ahead` of it.
inline double warmup_share(const TrainingRun& run, std::size_t ahead = 0) {
  return std::min(1.0, static_cast<double>(run.state.steps + ahead + 1) /
                           static_cast<double>(std::max<std::size_t>(1, run.options.warmup_steps)));
}

/// Returns the share of the full rate after both the warm-up and the decay. The next step is number `step` of
/// the epoch's `steps`, counted from 0, and the share is for the step that is `ahead` steps after that.
inline double rate_share(const TrainingRun& run, std::size_t step, std::size_t steps, std::size_t ahead = 0) {
  const auto real = [](auto count) { return static_cast<double>(count); };
  const TrainerState& state = run.state;
  const double warmup = warmup_share(run, ahead);
  switch (run.options.rate_decay) {
    case RateDecay::constant: return warmup;
    case RateDecay::step:
      return warmup * std::pow(run.options.decay_factor, real(state.epochs / run.options.decay_epochs));
    case RateDecay::cosine: break;
  }
  const double done = (real(state.epochs - state.decay_start) + real(step + ahead) / real(steps)) /
                      real(state.planned_epochs - state.decay_start);
  return warmup * (1 + std::cos(std::numbers::pi * done)) / 2;
}

}  // namespace flatnet
