#pragma once

#include <chrono>

#include "run/choice.hpp"
#include "run/full_batch.hpp"
#include "run/loss_parts.hpp"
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
  Progress fit(const std::vector<Term>& terms, const FitOptions& fit);
  Gradient gradient(const std::vector<Term>& terms);
  Tensor forward(const Tensor& inputs, Tensor out);
  void backward(const Tensor& inputs, const Tensor& output_gradient, const Tensor& input_gradient);
  void step(const StepOptions& step);

  [[nodiscard]] Network network() const;
  [[nodiscard]] Unknowns unknowns() const;
  /// Of every member in turn.
  [[nodiscard]] std::vector<double> weights() const {
    return on_device_ ? on_device_->state().weights() : state_.latest_weights;
  }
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

  /// The formulas of each term, or a null for a data set.
  using Residuals = std::vector<std::shared_ptr<const RowFormulas>>;

  /// What a plan depends on in the data.
  struct DataForm {
    Residuals residuals{nullptr};
    bool weighted = false;
    bool classes = false;
    bool sparse = false;
  };

  // training_loop.cpp: the calls, and the plans that they need.

  [[nodiscard]] Goal goal(const DataForm& form, std::size_t part) const;
  [[nodiscard]] bool on_any_rank(bool holds) const {
    return options_.ranks ? options_.ranks->any(holds) : holds;
  }
  [[nodiscard]] std::size_t ranks() const { return options_.ranks ? options_.ranks->size() : 1; }
  [[nodiscard]] Device chosen_device(Usage usage) const;
  void choose_loss(const char* operation, const Dataset& data);
  [[nodiscard]] bool needs_new_plan(const DataForm& form) const;
  void plan_again(const DataForm& form);
  /// For `forward` and `backward`.
  void prepare_own_step(const char* operation, const Tensor& inputs);
  Progress fit(const LossParts& parts, const FitOptions& fit);
  Gradient gradient(const LossParts& parts);
  void update(const StepOptions& step);
  void attach(const char* operation, const LossParts& parts, std::size_t epochs);
  void prepare(const char* operation, const Device& home, const Usage& usage, const DataForm& form);
  void start_on(const Device& device, const DataForm& form);
  /// Splits the device's weights into the network's own and its unknowns.
  void assign(Network& network, std::vector<double> weights) const;

  // epochs.cpp: what happens between the calls' start and end.

  Progress run_epochs(const LossParts& parts, const FitOptions& fit);
  [[nodiscard]] std::uint32_t dropout_key(std::size_t ahead = 0) const;
  [[nodiscard]] double rate_share(std::size_t step, std::size_t of_steps, std::size_t ahead = 0) const;
  [[nodiscard]] std::size_t longest_feed() const;
  /// The parts' losses as the progress's own.
  void report(std::vector<double> losses, Progress& progress) const;
  /// The loss as trained on, since the last call, if that was one step ago. Each part's reported sum goes to
  /// `reported`.
  double take_losses(std::size_t step, const Progress& progress, std::vector<double>& reported);
  bool accumulate(std::size_t step, const std::atomic<bool>* abandon);
  /// So many of an epoch's steps in one launch.
  void take_steps(Range some, std::size_t of_steps);
  Progress run_epoch(const FitOptions& fit, std::size_t first_step);
  Progress improve_once(FullBatch& loss, Point& point);
  void validate(Progress& progress, const Shard& shard);
  [[nodiscard]] bool out_of_patience() const;
  [[nodiscard]] std::string loss_name(std::size_t part) const;
  [[noreturn]] void diverge(const std::string& what, const Progress& progress);

  Network network_;  ///< Its weights are the best epoch's if there is one, and otherwise the starting ones.
  TrainOptions options_;
  Device named_device_;
  UpdateRule rule_;
  TrainerState state_;  ///< Its moments and latest weights move to the device.
  Bookmark kept_{};     ///< Of the state that the device would roll back to.
  std::unique_ptr<DeviceTrainer> on_device_;
  std::unique_ptr<Validator> validator_;
  std::vector<Feed> feeds_;
  std::chrono::steady_clock::time_point started_;
  std::size_t members_ = 1;
  std::size_t resumed_threads_ = 0;  ///< Of the checkpoint, if its bits are to be kept.
  bool chooses_loss_ = false;
  bool busy_ = false;
};

}  // namespace flatnet
