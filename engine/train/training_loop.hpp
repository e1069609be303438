#pragma once

#include <chrono>

#include "dispatch/choice.hpp"
#include "train/full_batch.hpp"
#include "train/loss_parts.hpp"
#include "train/validator.hpp"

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
  Gradient gradient(const Dataset& data, const std::atomic<bool>* interrupt);
  Progress fit(const std::vector<Term>& terms, const FitOptions& fit);
  Gradient gradient(const std::vector<Term>& terms, const std::atomic<bool>* interrupt);
  Tensor forward(const Tensor& inputs, Tensor out, Interrupt interrupt);
  void backward(const Tensor& inputs, const Tensor& output_gradient, const Tensor& input_gradient,
                Interrupt interrupt);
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
  Gradient gradient(const LossParts& parts, const std::atomic<bool>* interrupt);
  [[nodiscard]] LossParts term_parts(const char* operation, const std::vector<Term>& terms) const;
  /// Gives the options, the network and the state the same unknowns.
  void gather_unknowns();
  /// Throws at an unknown that the options brought and that this first loss leaves as it is.
  void check_new_unknowns(const char* operation, const LossParts& parts) const;
  /// Puts the state's gradient back on the device, where another call may have needed the room.
  void restore_gradient();
  void update(const StepOptions& step);
  void attach(const char* operation, const LossParts& parts, std::size_t epochs);
  void prepare(const char* operation, const Device& home, const Usage& usage, const DataForm& form);
  void start_on(const Device& device, const DataForm& form);
  /// Splits the device's weights into the network's own and its unknowns.
  void assign(Network& network, std::vector<double> weights) const;

  // epochs.cpp: what happens between the calls' start and end.

  Progress run_epochs(const LossParts& parts, const FitOptions& fit);
  /// If the rows are not those of the last call, this forgets what held only for those.
  void meet_rows(const LossParts& parts, Interrupt interrupt);
  void forget_old_history();
  /// With its validation. If it is cut short, the fraction is below 1 and `stop` says why.
  Progress next_epoch(const LossParts& parts, const FitOptions& fit, FullBatch* whole_loss, Point& point);
  /// Notes where the next `fit` is to go on, after so many of this epoch's steps.
  void keep_place(std::size_t steps);
  /// The share of the full rate that the warm-up allows.
  [[nodiscard]] double warmth(std::size_t ahead = 0) const;
  [[nodiscard]] std::uint32_t dropout_key(std::size_t ahead = 0) const;
  [[nodiscard]] double rate_share(std::size_t step, std::size_t of_steps, std::size_t ahead = 0) const;
  [[nodiscard]] std::size_t longest_feed() const;
  /// The parts' losses as the progress's own.
  void report(std::vector<double> losses, Progress& progress) const;
  /// The loss as trained on, since the last call, if that was one step ago. Each part's reported sum goes to
  /// `reported`.
  double take_losses(std::size_t step, const Progress& progress, std::vector<double>& reported);
  /// Adds up a step's gradient and losses. If it is interrupted it adds nothing, and returns false.
  bool accumulate(std::size_t step, Interrupt interrupt);
  /// So many of an epoch's steps in one launch.
  void take_steps(Range some, std::size_t of_steps);
  Progress run_epoch(const FitOptions& fit, std::size_t first_step);
  Progress improve_once(FullBatch& loss, Point& point, bool has_stepped);
  /// How many times lower than at the start the part of the loss is that has fallen least.
  [[nodiscard]] double least_fall(const Point& point) const;
  void validate(Progress& progress, const Shard& shard, Interrupt interrupt);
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
  std::vector<double> first_losses_;  ///< Of each part, before a minimiser's first step.
  std::chrono::steady_clock::time_point started_;
  std::size_t listed_unknowns_ = 0;  ///< The first of the options' unknowns, which the caller gave.
  std::size_t members_ = 1;
  std::size_t resumed_threads_ = 0;  ///< Of the checkpoint, if its bits are to be kept.
  bool chooses_loss_ = false;
  bool has_run_epochs_ = false;
  bool has_used_loss_ = false;  ///< Whether `fit` or `gradient` has been called, here or before a checkpoint.
  bool busy_ = false;
};

}  // namespace flatnet
