// Runs the passes of training on one device: gradients, updates and losses. It owns the weights and the
// optimiser's moments there, but knows nothing of schedules, validation or callbacks.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <tuple>

#include "ranks/interrupt.hpp"
#include "train/batches.hpp"
#include "train/gradient_sums.hpp"
#include "train/loss_log.hpp"
#include "train/term_pass.hpp"
#include "train/weight_state.hpp"

namespace flatnet {

/// Returns the divisor that turns a loss summed over `rows` rows into a mean.
double loss_divisor(const Plan& plan, std::size_t rows);

class DeviceTrainer {
 public:
  /// `goals` has a goal for each part of the loss. A population's `weights` come one member after another.
  DeviceTrainer(const FlatNetwork& network, std::span<const Goal> goals, const TrainOptions& options,
                const Device& device, std::span<const double> weights, std::span<const double> moments);

  [[nodiscard]] const Compiled& compiled(std::size_t part = 0) const { return *training_[part]; }
  [[nodiscard]] std::size_t parts() const { return training_.size(); }
  WeightState& state() { return state_; }
  [[nodiscard]] double loss_divisor(std::size_t rows) const {
    return flatnet::loss_divisor(compiled().plan(), rows);
  }

  /// Adds this rank's share of the gradient of these rows' mean loss, times the feed's weight. An interrupt
  /// stops it between two launches. Every rank must still call it for each part, since they share a term's
  /// means.
  void accumulate(std::size_t part, Feed& feed, Range rows, std::uint32_t dropout_key, Interrupt interrupt);
  /// Marks a part's losses before a step in which this rank has `own_rows` rows. `abandon_step` forgets the
  /// losses after the mark, and clears the gradient.
  void begin_step(std::size_t part, std::size_t own_rows);
  void abandon_step();
  /// Stores the derivatives of a part's residuals by the trainable weights.
  void differentiate(std::size_t part, const Job& job);
  /// Returns how many whole steps of `rows` rows, updates included, the next launch could take. Returns 0 if
  /// the gradient and the update need separate launches.
  [[nodiscard]] std::size_t steps_in_launch(const Batches& batches, std::size_t rows) const;
  /// Takes a step for each dropout key in one launch. `scalars` has the update rule's scalars for each step,
  /// and `rows` are the first step's rows.
  void take_steps(Batches& batches, Range rows, std::span<const std::int64_t> dropout_keys,
                  std::span<const double> scalars);
  /// The passes for a loss that the caller computes. `backward` takes the outputs' deltas as the job's
  /// targets. Both apply dropout if the first goal does, and stop between launches once the interrupt is set.
  /// For `directions`, see `Goal`.
  void forward(const Job& job, Interrupt interrupt = {}, std::size_t directions = 0);
  void backward(const Job& job, Interrupt interrupt = {}, std::size_t directions = 0);
  [[nodiscard]] bool has_gradient() const { return !gradient_.empty() && !incomplete_; }
  /// Marks the present gradient as unusable, so that it is cleared before the next pass or update.
  void disown_gradient() { incomplete_ = incomplete_ || !gradient_.empty(); }

  /// Both of these sum the gradient over the ranks, use it and clear it. Only `update` clips it.
  void update(const UpdateRule& rule, std::span<const double> scalars);
  std::vector<double> take_gradient();
  /// These copy this rank's own gradient to the host and back, so that other work can come between.
  [[nodiscard]] std::vector<double> own_gradient() const { return gradient_.sum(); }
  void restore_gradient(std::span<const double> gradient) { gradient_.restore(gradient); }

  LossSums take_losses(std::size_t part);
  /// Returns the losses since the epoch began, in the form from which `begin_epoch` restores them.
  [[nodiscard]] EpochPlace place();
  /// Returns how many steps to take between two looks at the loss, each of which waits for the device.
  [[nodiscard]] std::size_t steps_between_checks(std::size_t batch) const;

  /// Restores the losses of an interrupted epoch, and copies the weights aside for `roll_back`.
  void begin_epoch(const EpochPlace& place);
  void roll_back();
  /// Forgets a step that an exception cut short.
  void discard_step();

 private:
  /// A plan, and the version of the weights that it has loaded.
  struct Pass : Compiled {
    using Compiled::Compiled;
    Workspace workspace;
    std::uint64_t version = 0;
  };

  Pass& pass_for(const Task& task, std::size_t directions, bool to_inputs);
  void run(Pass& pass, const Job& job);
  /// Returns false if the interrupt is set. It may first wait for the launches that are queued.
  bool may_launch(const Pass& pass, std::size_t rows, Interrupt interrupt);
  /// Splits the rows into ranges of at most `most`, and runs the job that `job_of` makes for each range.
  /// It stops early if it is interrupted.
  template <class JobOf>
  void add_gradient(Pass& pass, std::size_t rows, std::size_t most, Interrupt interrupt, const JobOf& job_of);

  std::vector<std::unique_ptr<Pass>> training_;
  std::vector<std::unique_ptr<Pass>> jacobians_;
  std::vector<std::unique_ptr<TermPass>> means_;  ///< Null for a part without means.
  /// The passes of `forward` and `backward`, by their purpose, their directions, and whether they give the
  /// inputs' gradient.
  std::map<std::tuple<Purpose, std::size_t, bool>, Pass> own_passes_;
  FlatNetwork layers_;  ///< Without the softmax or sigmoid that the training pass may have added.
  Schedule schedule_;
  Ranks* ranks_;
  std::optional<ClipRule> clip_;
  DeviceArrays arrays_;
  WeightState state_;
  GradientSums gradient_;
  std::deque<LossLog> losses_;
  Buffer step_keys_;
  Buffer step_scalars_;
  std::size_t queued_rows_ = 0;  ///< Rows launched since `may_launch` last waited.
  bool incomplete_ = false;      ///< The gradient was cut short, and must not be used.
};

}  // namespace flatnet
