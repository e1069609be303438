// What a trainer remembers of its epochs: their losses, the best epoch for early stopping, and the epoch that
// a divergence goes back to.
#pragma once

#include "train/plan_keeper.hpp"

namespace flatnet {

class EpochLog {
 public:
  EpochLog(TrainingRun& run, const PlanKeeper& plans) : run_(run), plans_(plans) {}

  /// Starts a `fit`. If its rows differ from the last call's, an interrupted epoch will start again, and the
  /// best weights are measured on the new validation rows. That measuring may throw `InterruptedError`.
  void begin_fit(const LossParts& parts, Interrupt interrupt);
  /// If an epoch is left unfinished, notes its rows so that the next `fit` can recognise them.
  void end_fit(const LossParts& parts);

  /// Copies the weights and the counters aside, and returns the place at which the epoch is to go on.
  const EpochPlace& begin_epoch();
  /// Makes the start of this epoch, which has not diverged, the point that `roll_back` returns to.
  void end_epoch();
  void roll_back();
  /// Counts a finished epoch, and adds it to the history.
  void add(const Progress& progress);

  /// With early stopping, keeps the present weights if the validation loss is the lowest so far.
  void keep_if_best(Progress& progress);
  [[nodiscard]] bool out_of_patience() const;

  /// Notes each part's loss before a minimiser's step. Only those before the first step are kept.
  void note_start(const std::vector<double>& losses) {
    if (first_losses_.size() != losses.size()) first_losses_ = losses;
  }
  /// Returns the smallest factor by which a part of the loss has fallen from its highest value to `losses`.
  [[nodiscard]] double least_fall(const LossParts& parts, const std::vector<double>& losses) const;

 private:
  /// The counters at the start of an epoch. The device has the weights that go with them.
  struct Bookmark {
    std::uint64_t steps;
    std::size_t epochs;
    double last_loss;
    EpochPlace place;
  };

  TrainingRun& run_;
  const PlanKeeper& plans_;
  Bookmark current_{};
  Bookmark kept_{};
  std::vector<double> first_losses_;
  bool has_fitted_ = false;
};

}  // namespace flatnet
