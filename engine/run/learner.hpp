#pragma once

#include <optional>

#include "device/compiled.hpp"
#include "flatnet/trainer.hpp"
#include "run/batches.hpp"
#include "run/update_rule.hpp"

namespace flatnet {

/// Sums over rows of the loss as trained on and in the targets' units.
struct LossSums {
  double trained = 0;
  double reported = 0;
};

/// The part of a trainer that lives on a device: weights, moments, gradient and losses.
class Learner {
 public:
  /// With several members, `weights` has each one's in turn.
  Learner(const FlatNetwork& network, const Goal& goal, const TrainOptions& options, const Device& device,
          std::span<const double> weights, std::span<const double> moments);

  [[nodiscard]] const Compiled& compiled() const { return training_.compiled; }
  /// What a loss summed over so many rows is divided by.
  [[nodiscard]] double loss_terms(std::size_t rows) const;

  /// Adds this rank's part of the gradient of these rows' mean loss. Gives up between launches, with false,
  /// once `abandon` is set.
  bool accumulate(Batches& batches, Range rows, std::uint32_t dropout_key,
                  const std::atomic<bool>* abandon = nullptr);
  /// For the caller's own loss: the outputs with dropout, and the gradient from their deltas, which are the
  /// job's targets.
  void forward(const Job& job);
  void backward(const Job& job);
  [[nodiscard]] bool has_gradient() const { return copies_used_ > 0 && !torn_; }

  /// Both of these sum the gradient over any ranks, and clear it. The first clips it, if the options say so.
  void update(const UpdateRule& rule, std::span<const double> scalars);
  std::vector<double> take_gradient();

  /// The trained loss since the last call, and the reported one since the epoch began. Waits for the device.
  LossSums take_losses();
  /// The reported loss since the epoch began, as `begin_epoch` takes it back.
  [[nodiscard]] EpochPlace loss_so_far();
  /// How often to look at the loss.
  [[nodiscard]] std::size_t steps_between_checks(std::size_t batch) const;
  /// On every rank. A rank whose weights differ, as on another kind of device, gets the state of rank 0.
  [[nodiscard]] bool weights_are_finite();
  /// `weights_are_finite` compares only their sums, which the same weights in another order share.
  void copy_state_of_first_rank();

  /// Copies the state aside. `keep` makes that copy the one that `roll_back` returns to.
  void begin_epoch(const EpochPlace& place);
  void keep();
  void roll_back();
  [[nodiscard]] bool has_kept() const { return has_kept_; }
  void forget_kept() { has_kept_ = false; }
  /// Forgets a step that an exception cut short.
  void discard_step();

  /// A row for each member.
  [[nodiscard]] Matrix device_weights() const { return by_member(state_); }
  [[nodiscard]] std::vector<double> weights() const { return download(device_weights()); }
  [[nodiscard]] std::vector<double> moments() const { return download(state_.row_range(1, 2)); }

 private:
  /// A plan, and the version of the weights that it has loaded.
  struct Pass {
    Compiled compiled;
    Workspace workspace{};
    std::uint64_t version = 0;
  };

  Pass& pass_for(std::unique_ptr<Pass>& pass, Goal goal);
  [[nodiscard]] double loss_unit() const { return 1 / (report_scale_ * report_scale_); }
  void run(Pass& pass, const Job& job);
  /// Runs the jobs that `job_of` makes of parts of so many rows, until it makes none.
  template <class JobOf>
  bool add_gradient(Pass& pass, std::size_t rows, std::size_t most, const JobOf& job_of);
  [[nodiscard]] Matrix by_member(const Matrix& state) const;
  void restore_frozen();
  Matrix allocate(std::size_t rows, std::size_t columns);
  std::vector<double> row_sums(const Matrix& values);
  void drain_losses();
  void set_gradient_aside(bool first);
  void sum_gradient_over_ranks();
  void clip_gradient(const ClipRule& rule);
  [[nodiscard]] Matrix trainable(const Matrix& all) const {
    return members_ > 1 ? all : all.column_range(trainable_.start, trainable_.count);
  }

  Pass training_;
  std::unique_ptr<Pass> forward_;
  std::array<std::unique_ptr<Pass>, 2> backward_;  ///< Without and with the inputs' gradient.
  FlatNetwork layers_;  ///< Without the softmax or sigmoid that the training pass may have added.
  double report_scale_;
  Schedule schedule_;
  Ranks* ranks_;
  std::size_t members_;
  std::uint64_t version_ = 1;
  Range trainable_;
  std::optional<ClipRule> clip_;
  std::vector<Buffer> memory_;
  Buffer host_gradient_;

  Matrix state_;  ///< Three rows: the weights and their two moments.
  Matrix pending_;
  Matrix kept_;
  Matrix gradients_;
  Matrix aside_;  ///< Shaped as a state, for `Update`. Its first row holds a huge batch's gradient so far.
  Matrix losses_;
  Matrix sums_;
  std::size_t copies_used_ = 0;
  std::size_t losses_held_ = 0;
  LossSums drained_;
  bool has_kept_ = false;
  bool torn_ = false;  ///< An exception left part of a gradient, which must not be used.
};

}  // namespace flatnet
