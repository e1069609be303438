#include "flatnet/trainer.hpp"

#include <chrono>
#include <cmath>
#include <numbers>
#include <optional>

#include "core/random.hpp"
#include "network/layers.hpp"
#include "run/checks.hpp"
#include "run/choice.hpp"
#include "run/learner.hpp"
#include "run/update_rule.hpp"

namespace flatnet {

class Trainer::Engine {
 public:
  Engine(Network network, TrainOptions options, const Device& device, TrainerState state)
      : network_(std::move(network)),
        options_(std::move(options)),
        rule_(options_.optimizer),
        state_(std::move(state)) {
    const FlatNetwork& flat = network_.flat();
    resolve_loss(flat, options_.loss);
    if (options_.batch == 0) fail("the batch is 0 rows; it must be at least 1");
    if (!std::isfinite(options_.huber_delta) || options_.huber_delta <= 0) {
      fail("Huber's delta is {}; it must be above 0", options_.huber_delta);
    }
    if (trainable_weights(flat).count == 0) fail("the network has no weights to train");
    if (!state_.moments.empty() && state_.moments.size() != 2 * flat.weights.size()) {
      fail("the trainer's state has {} moments, but the network needs {}", state_.moments.size(),
           2 * flat.weights.size());
    }
    if (!device.is_auto()) start_on(device);
  }

  Progress fit(const Dataset& data, const FitOptions& fit) {
    const Attachment attachment(*this, "fit", data);
    started_ = std::chrono::steady_clock::now();
    state_.planned_epochs = state_.epochs + std::min(fit.epochs, Range::to_end - state_.epochs);
    Progress progress{state_.epochs, state_.planned_epochs, 1, std::nan("")};
    while (state_.epochs < state_.planned_epochs) {
      const TrainerState before = state_;
      learner_->begin_epoch();
      if (!kept_) kept_ = before;
      progress = run_epoch(fit);
      if (!learner_->weights_are_finite()) diverge("a weight", progress);
      learner_->keep();
      kept_ = before;
      if (progress.fraction < 1) break;
      ++state_.epochs;
      if (!fit.on_epoch(progress)) break;
    }
    return progress;
  }

  Gradient gradient(const Dataset& data) {
    const Attachment attachment(*this, "gradient", data);
    learner_->accumulate(batches_, {0, batches_.rows()}, dropout_key());
    const double loss = learner_->take_losses().trained / learner_->loss_terms(batches_.rows());
    return {loss, learner_->take_gradient()};
  }

  [[nodiscard]] Network network() const {
    Network current = network_;
    if (learner_) current.set_weights(learner_->weights());
    return current;
  }

  [[nodiscard]] TrainerState state() const {
    TrainerState current = state_;
    if (learner_ && state_.steps > 0) current.moments = learner_->moments();
    return current;
  }

  [[nodiscard]] const TrainOptions& options() const { return options_; }

  [[nodiscard]] Device device() const {
    return learner_ ? learner_->compiled().device()
                    : choose_device(network_.flat(), options_.schedule, options_.batch, true);
  }

  [[nodiscard]] std::string plan() const {
    return describe(
        make_plan(network_.flat(), {Purpose::training, options_.loss}, device().info(), options_.schedule));
  }

 private:
  /// Holds a data set for the length of one call.
  class Attachment {
   public:
    Attachment(Engine& engine, const char* operation, const Dataset& data) : engine_(engine) {
      if (engine.busy_) fail("{}: a callback may read the trainer, but not train with it", operation);
      check_inputs(operation, engine.network_, data.inputs);
      check_outputs(operation, "targets", engine.network_, data.inputs, data.targets);
      if (data.inputs.rows() == 0) fail("{}: the data has no rows", operation);
      if (!engine.learner_) engine.start_on(engine.device_for(data.inputs));
      engine.learner_->discard_step();
      engine.batches_.attach(data, engine.learner_->compiled());
      engine.busy_ = true;
    }
    Attachment(const Attachment&) = delete;
    Attachment& operator=(const Attachment&) = delete;
    ~Attachment() {
      engine_.batches_.detach();
      engine_.busy_ = false;
    }

   private:
    Engine& engine_;
  };

  /// `auto` trains where the data is, if that is an OpenCL device.
  [[nodiscard]] Device device_for(const Tensor& inputs) const {
    if (inputs.device().info().kind != DeviceKind::host) return inputs.device();
    return choose_device(network_.flat(), options_.schedule, std::min(options_.batch, inputs.rows()), true);
  }

  void start_on(const Device& device) {
    learner_ = std::make_unique<Learner>(network_.flat(), options_, device, state_.moments);
    state_.moments = std::vector<double>();
  }

  [[nodiscard]] std::uint32_t dropout_key() const {
    return static_cast<std::uint32_t>(random::key(options_.seed, random::Stream::dropout, state_.steps));
  }

  [[nodiscard]] double rate_share(double epoch_fraction) const {
    if (options_.rate_decay == RateDecay::constant) return 1;
    const double done =
        (static_cast<double>(state_.epochs) + epoch_fraction) / static_cast<double>(state_.planned_epochs);
    return (1 + std::cos(std::numbers::pi * done)) / 2;
  }

  /// Ends early, with a fraction below 1, if a callback says so.
  Progress run_epoch(const FitOptions& fit) {
    const std::size_t rows = batches_.rows();
    const std::size_t batch = std::min(options_.batch, rows);
    const std::size_t steps = ceil_div(rows, batch);
    if (options_.shuffle && batch < rows)
      batches_.shuffle(random::key(options_.seed, random::Stream::order, state_.epochs));
    Progress progress{state_.epochs + 1, state_.planned_epochs};
    double loss_sum = 0;
    const auto take_loss = [&] {
      const LossSums sums = learner_->take_losses();
      if (!std::isfinite(sums.trained)) diverge("the loss", progress);
      loss_sum += sums.reported;
      return sums.trained;
    };
    for (std::size_t step = 0; step < steps; ++step) {
      const Range own{step * batch, std::min(batch, rows - step * batch)};
      learner_->accumulate(batches_, own, dropout_key());
      const double previous_loss = state_.last_loss;
      if (rule_.needs_loss()) state_.last_loss = take_loss() / learner_->loss_terms(own.count);
      const double share = rate_share(static_cast<double>(step) / static_cast<double>(steps));
      learner_->update(rule_.program(),
                       rule_.scalars(++state_.steps, share, state_.last_loss > previous_loss));

      const bool last = step + 1 == steps;
      if (!last && !learner_->check_is_due()) continue;
      take_loss();
      progress.fraction = static_cast<double>(step + 1) / static_cast<double>(steps);
      progress.loss = loss_sum / learner_->loss_terms(own.start + own.count);
      progress.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
      if (!last && !fit.on_progress(progress)) break;
    }
    return progress;
  }

  [[noreturn]] void diverge(const char* what, const Progress& progress) {
    learner_->roll_back();
    state_ = kept_.value_or(state_);
    fail<DivergedError>(
        "training stopped in epoch {}: {} became NaN or infinite; lower the rate, scale the data, or look "
        "for NaN in it",
        progress.epoch, what);
  }

  Network network_;
  TrainOptions options_;
  UpdateRule rule_;
  TrainerState state_;  ///< Its moments move to the learner.
  std::optional<TrainerState> kept_;
  std::unique_ptr<Learner> learner_;
  Batches batches_;
  std::chrono::steady_clock::time_point started_;
  bool busy_ = false;
};

Trainer::Trainer(Network network, const TrainOptions& options, const Device& device, TrainerState state)
    : engine_(std::make_unique<Engine>(std::move(network), options, device, std::move(state))) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Progress Trainer::fit(const Dataset& data, const FitOptions& options) { return engine_->fit(data, options); }
Gradient Trainer::gradient(const Dataset& data) { return engine_->gradient(data); }
Network Trainer::network() const { return engine_->network(); }
TrainerState Trainer::state() const { return engine_->state(); }
const TrainOptions& Trainer::options() const { return engine_->options(); }
Device Trainer::device() const { return engine_->device(); }
std::string Trainer::plan() const { return engine_->plan(); }

void print_progress(const Progress& progress) {
  fmt::print(stderr, "epoch {}/{}  loss {:.5g}  {:.1f} s\n", progress.epoch, progress.epochs, progress.loss,
             progress.seconds);
}

}  // namespace flatnet
