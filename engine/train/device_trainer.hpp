#pragma once

#include <deque>
#include <optional>

#include "ranks/interrupt.hpp"
#include "train/feed.hpp"
#include "train/gradient_sums.hpp"
#include "train/loss_log.hpp"
#include "train/weight_state.hpp"

namespace flatnet {

/// What a loss summed over so many rows is divided by.
double loss_terms(const Plan& plan, std::size_t rows);

/// Runs the passes of training on a device, and keeps its weights, gradient and losses in step.
class DeviceTrainer {
 public:
  /// Each part of the loss has a goal. With several members, `weights` has each one's in turn.
  DeviceTrainer(const FlatNetwork& network, std::span<const Goal> goals, const TrainOptions& options,
                const Device& device, std::span<const double> weights, std::span<const double> moments);

  [[nodiscard]] const Compiled& compiled(std::size_t part = 0) const { return training_[part]->compiled; }
  [[nodiscard]] std::size_t parts() const { return training_.size(); }
  WeightState& state() { return state_; }
  [[nodiscard]] double loss_terms(std::size_t rows) const {
    return flatnet::loss_terms(compiled().plan(), rows);
  }

  /// Adds this rank's share of the gradient of these rows' mean loss, times the feed's weight. Gives up
  /// between launches, with false, once the interrupt is set.
  bool accumulate(std::size_t part, Feed& feed, Range rows, std::uint32_t dropout_key, Interrupt interrupt);
  /// Notes the losses that a part has before a step of so many of its rows. `abandon_step` goes back to them,
  /// and clears the gradient.
  void begin_step(std::size_t part, std::size_t own_rows);
  void abandon_step();
  /// Stores the derivatives of a part's residuals by the trainable weights.
  void differentiate(std::size_t part, const Job& job);
  /// How many whole steps of so many rows the next launch could take by itself. It is 0 if they need launches
  /// of their own.
  [[nodiscard]] std::size_t steps_in_launch(const Batches& batches, std::size_t rows) const;
  /// Takes a step for each key, with that row of `scalars`. `rows` are those of the first.
  void take_steps(Batches& batches, Range rows, std::span<const std::int64_t> dropout_keys,
                  std::span<const double> scalars);
  /// For the caller's own loss: the outputs, and the gradient from their deltas, which are the
  /// job's targets. They have dropout if the first goal is training.
  /// Both give up between launches once the interrupt is set.
  void forward(const Job& job, Interrupt interrupt = {});
  void backward(const Job& job, Interrupt interrupt = {});
  [[nodiscard]] bool has_gradient() const { return !gradient_.empty() && !torn_; }
  /// Whatever gradient there is will be cleared before it can be used.
  void disown_gradient() { torn_ = torn_ || !gradient_.empty(); }

  /// Both of these sum the gradient over any ranks, and clear it. The first clips it, if the options say so.
  void update(const UpdateRule& rule, std::span<const double> scalars);
  std::vector<double> take_gradient();
  /// These copy this rank's own gradient to the host and back, so that other work can come between.
  [[nodiscard]] std::vector<double> own_gradient() const { return gradient_.sum(); }
  void restore_gradient(std::span<const double> gradient) { gradient_.restore(gradient); }

  LossSums take_losses(std::size_t part);
  /// The losses since the epoch began, as `begin_epoch` takes them back.
  [[nodiscard]] EpochPlace place();
  /// How often to look at the loss.
  [[nodiscard]] std::size_t steps_between_checks(std::size_t batch) const;

  /// It also copies the state aside.
  void begin_epoch(const EpochPlace& place);
  void roll_back();
  /// Forgets a step that an exception cut short.
  void discard_step();

 private:
  /// A plan, and the version of the weights that it has loaded.
  struct Pass {
    Compiled compiled;
    Workspace workspace{};
    std::uint64_t version = 0;
  };

  static std::unique_ptr<Pass> make_pass(const FlatNetwork& network, const Goal& goal, const Device& device,
                                         const Schedule& schedule);
  Pass& pass_for(std::unique_ptr<Pass>& pass, const Task& task);
  void run(Pass& pass, const Job& job);
  /// Whether a launch of so many rows may still begin.
  bool may_launch(const Pass& pass, std::size_t rows, Interrupt interrupt);
  /// Runs the jobs that `job_of` makes of parts of so many rows. Returns false if it is interrupted.
  template <class JobOf>
  bool add_gradient(Pass& pass, std::size_t rows, std::size_t most, Interrupt interrupt, const JobOf& job_of);

  std::vector<std::unique_ptr<Pass>> training_;
  std::vector<std::unique_ptr<Pass>> jacobians_;
  std::unique_ptr<Pass> forward_;
  std::array<std::unique_ptr<Pass>, 2> backward_;  ///< Without and with the inputs' gradient.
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
  std::size_t queued_rows_ = 0;  ///< Since `may_launch` last waited for the device.
  bool torn_ = false;            ///< An exception left part of a gradient, which must not be used.
};

}  // namespace flatnet
