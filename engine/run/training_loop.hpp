#pragma once

#include <chrono>

#include "run/choice.hpp"
#include "run/device_trainer.hpp"
#include "run/split.hpp"
#include "run/validator.hpp"

namespace flatnet {

/// Runs `work` so that the other ranks, if there are any, learn of its errors.
template <class Work>
auto together(const TrainOptions& options, const Work& work) {
  return options.ranks ? options.ranks->together(work) : work();
}

/// The epochs and steps of a `Trainer`, or of a population's members together.
class TrainingLoop {
 public:
  /// `member_weights`, if given, has a row for each member of this shape.
  TrainingLoop(Network network, TrainOptions options, const Device& device, TrainerState state,
               const Tensor& member_weights = {});

  Progress fit(const Dataset& data, const FitOptions& fit);
  Gradient gradient(const Dataset& data);
  Tensor forward(const Tensor& inputs, Tensor out);
  void backward(const Tensor& inputs, const Tensor& output_gradient, const Tensor& input_gradient);
  void step(const StepOptions& step);

  [[nodiscard]] Network network() const;
  /// Of every member in turn.
  [[nodiscard]] std::vector<double> weights() const { return on_device_->state().weights(); }
  [[nodiscard]] TrainerState state() const;
  [[nodiscard]] const std::vector<EpochRecord>& history() const { return state_.history; }
  [[nodiscard]] const TrainOptions& options() const { return options_; }
  [[nodiscard]] Device device() const;
  [[nodiscard]] Plan plan() const;
  void set_labels(Labels labels) { network_.set_labels(std::move(labels)); }

 private:
  /// The part of the state that a divergence goes back to.
  struct Bookmark {
    std::uint64_t steps;
    std::size_t epochs;
    double last_loss;
    EpochPlace place;
  };
  class Attachment;

  [[nodiscard]] Goal goal(bool weighted) const;
  [[nodiscard]] bool on_any_rank(bool holds) const {
    return options_.ranks ? options_.ranks->any(holds) : holds;
  }
  [[nodiscard]] Shard shard_of(const char* operation, const Dataset& data) const;
  [[nodiscard]] Device chosen_device(Usage usage) const;
  void choose_loss(const char* operation, const Dataset& data);
  [[nodiscard]] bool needs_new_plan(bool weighted) const;
  [[nodiscard]] std::size_t ranks() const { return options_.ranks ? options_.ranks->size() : 1; }
  Progress run_epochs(const Dataset& data, const FitOptions& fit);
  void update(const StepOptions& step);
  [[nodiscard]] Split parts_of(const Dataset& data, const Dataset& validation) const;
  void attach(const char* operation, const Split& parts, const Device& home, std::size_t epochs);
  void prepare(const char* operation, const Device& home, const Usage& usage, bool weighted);
  void start_on(const Device& device, bool weighted);
  [[nodiscard]] std::uint32_t dropout_key(std::size_t ahead = 0) const;
  [[nodiscard]] double rate_share(double epoch_fraction) const;
  /// So many of an epoch's steps in one launch. `rows` are those of the first.
  void take_steps(Range some, std::size_t of_steps, Range rows);
  Progress run_epoch(const FitOptions& fit, std::size_t first_step);
  void validate(Progress& progress, const Shard& shard);
  [[nodiscard]] bool out_of_patience() const;
  [[noreturn]] void diverge(const char* what, const Progress& progress);

  Network network_;  ///< Its weights are the best epoch's if there is one, and otherwise the starting ones.
  TrainOptions options_;
  UpdateRule rule_;
  TrainerState state_;  ///< Its moments and latest weights move to the device.
  Bookmark kept_{};     ///< Of the state that the device would roll back to.
  std::unique_ptr<DeviceTrainer> on_device_;
  std::unique_ptr<Validator> validator_;
  Batches batches_;
  std::chrono::steady_clock::time_point started_;
  std::size_t members_ = 1;
  std::size_t resumed_threads_ = 0;  ///< Of the checkpoint, if its bits are to be kept.
  bool chooses_loss_ = false;
  bool busy_ = false;
};

}  // namespace flatnet
