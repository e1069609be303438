// Keeps a training run on a device, with plans that suit the data at hand. The first call that brings data
// chooses the device. If later data has another form, the plans are made again on the same device.
#pragma once

#include "dispatch/choice.hpp"
#include "train/device_trainer.hpp"
#include "train/training_run.hpp"
#include "train/validator.hpp"

namespace flatnet {

/// The facts about the data that a plan depends on.
struct DataForm {
  /// The formulas of each term. A data set counts as one part of the loss, without formulas.
  std::vector<std::shared_ptr<const RowFormulas>> residuals{nullptr};
  bool weighted = false;
  bool classes = false;
  bool sparse = false;
};

class PlanKeeper {
 public:
  /// Throws if the device cannot follow the run's schedule. The run must outlive the keeper.
  PlanKeeper(TrainingRun& run, Device device);

  /// Gets the device ready for `fit` or `gradient`. `home` is the device that has the caller's data. A
  /// gradient that `backward` has left moves to the run's state, where it waits for `restore_gradient`.
  void prepare_fit(const char* operation, const Device& home, const Usage& usage, const DataForm& form);
  /// Gets the device ready for `forward` or `backward` on these inputs.
  void prepare_own_step(const char* operation, const Tensor& inputs);
  /// Gets the validator ready for these rows. The device must be ready.
  void prepare_validator(const Dataset& rows);
  void prepare_term_validator(const std::vector<LossPart>& terms);
  /// Measures these weights, which are on the device, on the validation rows or terms that were prepared.
  /// Throws `InterruptedError` once the interrupt is set.
  [[nodiscard]] Validator::Result validate(const LossParts& parts, const Matrix& weights,
                                           Interrupt interrupt) const;
  /// Moves a gradient that waits in the run's state to the device.
  void restore_gradient();

  /// These two return null until they have been prepared. Preparing again may replace both.
  [[nodiscard]] DeviceTrainer* trainer() const { return trainer_.get(); }
  [[nodiscard]] Validator* validator() const { return validator_.get(); }

  /// These two return the run's network and state, brought up to date from the device.
  [[nodiscard]] Network network() const;
  [[nodiscard]] TrainerState state() const;
  /// Returns the weights of a population's members, one member after another.
  [[nodiscard]] std::vector<double> weights() const {
    return trainer_ ? trainer_->state().weights() : run_.state.latest_weights;
  }
  /// Before any data has come, these two assume dense rows in batches of the options' size.
  [[nodiscard]] Device device() const;
  [[nodiscard]] Plan plan() const;

 private:
  [[nodiscard]] Goal goal(const DataForm& form, std::size_t part) const;
  [[nodiscard]] Device chosen_device(Usage usage) const;
  [[nodiscard]] bool needs_new_plan(const DataForm& form) const;
  /// Chooses a device and starts there, unless the run is on a device already.
  void start(const char* operation, const Device& home, const Usage& usage, const DataForm& form);
  void start_on(const Device& device, const DataForm& form);
  void plan_again(const DataForm& form);

  TrainingRun& run_;
  Device named_device_;
  /// The threads that a checkpoint's steps were split for, or 0. The same split gives the same bits.
  std::size_t resumed_threads_;
  std::unique_ptr<DeviceTrainer> trainer_;
  std::unique_ptr<Validator> validator_;
  std::vector<std::unique_ptr<TermPass>> term_passes_;  ///< One for each validation term.
};

}  // namespace flatnet
