// `Trainer`, which fits a network to data or to terms, with its options, its progress and its saved state.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/export.h"
#include "flatnet/network.hpp"
#include "flatnet/optimizer.hpp"
#include "flatnet/schedule.hpp"
#include "flatnet/tensor.hpp"
#include "flatnet/terms.hpp"

namespace flatnet {

/// How the learning rate changes. With `cosine`, it falls from the optimiser's rate towards 0 at the last
/// epoch that `fit` is asked for. A later `fit` that goes past that epoch restarts at the full rate. With
/// `step`, the rate is multiplied by `decay_factor` every `decay_epochs`.
enum class RateDecay : std::uint8_t { constant, cosine, step };

/// As `TrainOptions::batch`: all the rows in every step.
inline constexpr std::size_t full_batch = std::numeric_limits<std::size_t>::max();

class Ranks;

/// How the ranks' rows make up one data set.
enum class Sharding : std::uint8_t {
  in_runs,  ///< Those of rank 0, then those of rank 1, and so on. A rank may have any number.
  in_turn,  ///< Row i belongs to rank i % size.
};

/// An option that differs from its default is either used or refused with a `UsageError`.
struct TrainOptions {
  Optimizer optimizer = Adam{};
  std::size_t batch = 128;  ///< Rows in a step. An epoch's last step may have fewer.
  Loss loss = Loss::automatic;
  double huber_delta = 1;  ///< In the targets' units.
  RateDecay rate_decay = RateDecay::constant;
  bool shuffle = true;
  std::uint64_t seed = 1;  ///< Of the shuffling and of dropout.
  Schedule schedule{};
  double clip_norm = 0;                 ///< If above 0, a longer gradient is scaled down to this length.
  std::vector<double> class_weights{};  ///< One for each output, or two for a single output.
  /// The share of the rows that `fit` validates on, and does not train on.
  double validation_share = 0;
  std::size_t patience = 0;    ///< If above 0, stop after so many epochs without a lower validation loss.
  std::string loss_formula{};  ///< The loss of one output y and its target t, in their own units.
  /// If given, every rank makes the same calls with its own shard of the rows. `batch` then counts the rows
  /// of all ranks together.
  std::shared_ptr<Ranks> ranks{};
  Sharding sharding = Sharding::in_runs;
  /// Numbers that terms use by name, and that are trained along with the weights. A first value also tells
  /// the unknown's size. The network's own unknowns are trained too, from the values that it has.
  Unknowns unknowns{};
  std::size_t warmup_steps = 0;  ///< The learning rate rises linearly over this many first steps.
  std::size_t decay_epochs = 10;
  double decay_factor = 0.1;
};

/// A figure that was not measured.
inline constexpr double unmeasured = std::numeric_limits<double>::quiet_NaN();

/// Why `fit` has ended.
enum class Stop : std::uint8_t {
  running,      ///< It has not ended. Callbacks usually see this.
  epochs,       ///< It has run all the epochs that it was asked for.
  converged,    ///< The gradient or the loss is small.
  stalled,      ///< No step lowers the loss, although neither the gradient nor the loss is small.
  stuck,        ///< Only from `solve`: it can get no further, and a residual is still large.
  patience,     ///< The validation loss has not fallen for `patience` epochs.
  callback,     ///< A callback returned false.
  interrupted,  ///< By `FitOptions::interrupt`.
};

/// What `fit` gives its callbacks, and returns.
struct Progress {
  std::size_t epoch = 0;   ///< From 1, counted over the trainer's life.
  std::size_t epochs = 0;  ///< The epoch at which this `fit` ends.
  double fraction = 0;     ///< How much of the epoch is done.
  double loss = 0;         ///< The epoch's mean so far, in the targets' units, each row before its update.
  double seconds = 0;      ///< Since `fit` began.
  double validation_loss = unmeasured;      ///< At the end of an epoch, in the targets' units.
  double validation_accuracy = unmeasured;  ///< The share of rows given their class, under a cross-entropy.
  std::size_t best_epoch = 0;               ///< With `patience`, the epoch whose weights are kept.
  std::vector<double> term_losses{};        ///< Each term's part of the loss, before its weight.
  bool converged = false;                   ///< Whether `stop` is `Stop::converged`.
  Stop stop = Stop::running;
};

/// The figures of a finished epoch, as in `Progress`.
struct EpochRecord {
  std::size_t epoch = 0;
  double loss = 0;
  double validation_loss = unmeasured;
  double validation_accuracy = unmeasured;
  std::vector<double> term_losses{};
};

/// Takes a `Progress`. It may return nothing, or a bool: false stops the training. It runs on the thread that
/// called `fit`, and may read the trainer but not train with it.
class Callback {
 public:
  Callback() = default;
  template <class F>
    requires(std::is_invocable_v<F&, const Progress&> && !std::is_same_v<F, Callback>)
  Callback(F function)
      : function_([function = std::move(function)](const Progress& progress) mutable -> bool {
          if constexpr (std::is_void_v<std::invoke_result_t<F&, const Progress&>>) {
            function(progress);
            return true;
          } else {
            return function(progress);
          }
        }) {}

  explicit operator bool() const { return static_cast<bool>(function_); }
  bool operator()(const Progress& progress) const { return !function_ || function_(progress); }

 private:
  std::function<bool(const Progress&)> function_;
};

struct FitOptions {
  std::size_t epochs = 10;  ///< On top of those done.
  Callback on_epoch{};
  Callback on_progress{};  ///< Called within long epochs. If it stops one, that epoch starts again next time.
  Dataset validation{};    ///< Rows to measure after each epoch, in place of a `validation_share`.
  /// Once this is true, `fit` drops the step that is under way, keeps its place and returns. A signal
  /// handler may set it.
  const std::atomic<bool>* interrupt = nullptr;
  std::vector<Term> validation_terms{};  ///< What `validation` is for a data set, this is for terms.
};

/// Writes one line to standard error.
FLATNET_API void print_progress(const Progress& progress);

/// The place within an epoch at which `fit` was interrupted.
struct EpochPlace {
  std::size_t steps = 0;
  std::size_t rows = 0;              ///< The rows in the data. With other data the epoch starts again.
  double loss_sum = 0;               ///< The summed loss of the rows so far, except those in `row_losses`.
  std::vector<double> row_losses{};  ///< Not summed yet, since an earlier sum would round differently.
  double loss_unit = 1;              ///< The unit of `row_losses`, so that they fit the network's precision.
  std::vector<double> term_sums{};   ///< With terms, each one's `loss_sum`.
};

/// All that a trainer knows besides its network and options.
struct TrainerState {
  std::uint64_t steps = 0;
  std::size_t epochs = 0;
  std::size_t planned_epochs = 0;  ///< The epoch at which the latest `fit` was to end.
  double last_loss = 0;            ///< Of the latest step, for iRPROP+.
  std::vector<double>
      moments;  ///< Two blocks of one value for each weight and unknown; empty before any step.
  EpochPlace place{};
  std::vector<EpochRecord> history{};
  std::size_t best_epoch = 0;            ///< With `patience`, the epoch whose weights the network has.
  double best_loss = 0;                  ///< Its validation loss.
  std::vector<double> latest_weights{};  ///< Where training goes on from, if there is a best epoch.
  std::size_t decay_start = 0;           ///< The epochs that were done when the rate began to fall.
  /// The order of a gradient's sums depends on the number of threads that each rank's steps were split for,
  /// which is kept here. With the same number of `ranks`, a resumed trainer splits its steps alike, and so
  /// gives the same bits on any number of threads. With 0, it splits them for the threads that it has.
  std::size_t threads = 0;
  std::size_t ranks = 1;
  std::vector<double> curvature{};  ///< What `Lbfgs`, `Bfgs` or `LevenbergMarquardt` has learnt of the loss.
  /// The optimiser works on each unknown divided by its entry here, and so do `moments` and
  /// `latest_weights`. If this is empty, a new trainer takes the sizes of the first values.
  std::vector<double> unknown_scales{};
  /// A fingerprint of the latest `fit`'s rows, if `place` or `best_loss` depends on them. Otherwise it is 0.
  std::uint64_t data_fingerprint = 0;
  std::size_t patience_start = 0;  ///< The epochs that were done when those rows first came.
  std::vector<double> gradient{};  ///< What `backward` has added on this rank since the last `step`.
};

struct Gradient {
  double loss = 0;  ///< What training minimises, which comes before any output scaling.
  std::vector<double>
      weights;  ///< Its derivative by each weight, 0 for frozen ones, and then by each unknown.
};

struct StepOptions {
  double rate_share = 1;     ///< A factor on the learning rate, for a schedule of the caller's own.
  double loss = unmeasured;  ///< Only iRPROP+ needs it.
};

/// Trains its own copy of a network, which `network()` gives back. Weights and optimiser state stay on the
/// device. For one thread at a time.
class FLATNET_API Trainer {
 public:
  /// Throws if an option is out of range or does not suit the network. `state` resumes an earlier trainer.
  explicit Trainer(Network network, const TrainOptions& options = {}, const Device& device = {},
                   TrainerState state = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// Runs more epochs, waits for them, and returns the last progress. It holds the data only until then. If
  /// the loss or a weight stops being finite, it throws `DivergedError`, and the trainer goes back to the
  /// start of the last epoch that went well.
  Progress fit(const Dataset& data, const FitOptions& options = {});
  /// The loss and gradient over all rows, with the next step's dropout. Changes no weight. It throws
  /// `InterruptedError` once `interrupt` is true.
  [[nodiscard]] Gradient gradient(const Dataset& data, const std::atomic<bool>* interrupt = nullptr);
  /// The same two for a loss that is a sum of terms. A step takes up to a batch from each term, and an epoch
  /// is one pass over the longest. A term with `mean` has all its points in every step. Later calls may bring
  /// other terms or points, and the optimiser goes on with what it knows.
  Progress fit(const std::vector<Term>& terms, const FitOptions& options = {});
  [[nodiscard]] Gradient gradient(const std::vector<Term>& terms,
                                  const std::atomic<bool>* interrupt = nullptr);

  /// With a loss of the caller's own, a step is these three calls. They only queue work on OpenCL, so they do
  /// not look for divergence. `forward` gives the outputs, with the next step's dropout, in `out` if it is
  /// given. Once `interrupt` is true, `forward` and `backward` throw `InterruptedError` and have added
  /// nothing.
  Tensor forward(const Tensor& inputs, const Tensor& out = {}, const std::atomic<bool>* interrupt = nullptr);
  /// Adds to the gradient, from the loss's derivative by each of those outputs. Rows are summed, not
  /// averaged. It writes the derivative by each input to `input_gradient`, if that is given. What has
  /// been added waits for `step`, whatever other calls come between.
  void backward(const Tensor& inputs, const Tensor& output_gradient, const Tensor& input_gradient = {},
                const std::atomic<bool>* interrupt = nullptr);
  /// Updates the weights from that gradient, and clears it. Throws if there is none.
  void step(const StepOptions& options = {});
  /// BFGS and L-BFGS try several weights for each step, so they take this call in place of `step`. It calls
  /// `loss` for each trial. That function must call `backward`, and return the loss at the present weights.
  /// With ranks, it returns this rank's share. A loss that is not finite rejects the trial.
  Progress minimize(const std::function<double()>& loss, const FitOptions& options = {});

  /// A copy, read from the device. With `patience`, it has the weights of the best epoch so far.
  [[nodiscard]] Network network() const;
  /// Returns the unknowns' current values: those of the options, and then the network's others. `network()`
  /// has them too.
  [[nodiscard]] Unknowns unknowns() const;
  [[nodiscard]] TrainerState state() const;
  /// Every epoch of the latest `fit`, and at least the 100,000 before those.
  [[nodiscard]] const std::vector<EpochRecord>& history() const;
  /// Returns the options in effect. They include the network's own unknowns, and the loss that the first
  /// targets chose, if they chose one.
  [[nodiscard]] const TrainOptions& options() const;
  /// Sets the labels that `network()` and checkpoints get. Throws if a list has the wrong length.
  void set_labels(Labels labels);
  /// With `auto`, the choice is made when the trainer first sees data.
  [[nodiscard]] Device device() const;
  /// The stages, fusions, placement and memory, for people.
  [[nodiscard]] std::string plan() const;
  /// The OpenCL C of that plan; empty on the host.
  [[nodiscard]] std::string source() const;

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace flatnet
