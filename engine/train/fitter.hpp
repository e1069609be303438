// The calls `fit` and `gradient`, for a trainer or for a population's members together. A fitter checks the
// data set or the terms, chooses the loss, and holds the rows on the device until the call ends.
#pragma once

#include "core/float_environment.hpp"
#include "train/epoch_log.hpp"

namespace flatnet {

/// Calls `fit` in the default floating-point environment, with callbacks that run in the caller's own.
template <class Fit>
Progress fit_in_default_floats(const FitOptions& options, const Fit& fit) {
  DefaultFloats floats;
  const auto relayed = [&](const Callback& callback) -> Callback {
    if (!callback) return {};
    return [&](const Progress& progress) { return floats.as_caller([&] { return callback(progress); }); };
  };
  FitOptions own = options;
  own.on_epoch = relayed(options.on_epoch);
  own.on_progress = relayed(options.on_progress);
  return fit(own);
}

class Fitter {
 public:
  /// The run and the plans must outlive the fitter.
  Fitter(TrainingRun& run, PlanKeeper& plans)
      : run_(run), plans_(plans), log_(run, plans), chooses_loss_(run.options.loss == Loss::automatic) {}

  Progress fit(const Dataset& data, const FitOptions& fit);
  Progress fit(const std::vector<Term>& terms, const FitOptions& fit);
  Gradient gradient(const Dataset& data, const std::atomic<bool>* interrupt);
  Gradient gradient(const std::vector<Term>& terms, const std::atomic<bool>* interrupt);

 private:
  class Attachment;

  void choose_loss(const char* operation, const Dataset& data);
  /// Prepares the plans for so many epochs on these parts, and gives the rows to the feeds and the validator.
  void attach(const char* operation, const LossParts& parts, std::size_t epochs);
  Progress fit(const LossParts& parts, const FitOptions& fit);
  Gradient gradient(const LossParts& parts, const std::atomic<bool>* interrupt);

  TrainingRun& run_;
  PlanKeeper& plans_;
  EpochLog log_;
  std::vector<Feed> feeds_;  ///< One for each part of the loss. They keep their scratch between calls.
  bool chooses_loss_;        ///< Whether the caller left the loss for the targets to decide.
};

}  // namespace flatnet
