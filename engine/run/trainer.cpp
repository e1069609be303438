#include "flatnet/trainer.hpp"

#include <chrono>
#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

#include "core/random.hpp"
#include "network/layers.hpp"
#include "run/checks.hpp"
#include "run/choice.hpp"
#include "run/learner.hpp"
#include "run/row_weights.hpp"
#include "run/split.hpp"
#include "run/update_rule.hpp"
#include "run/validator.hpp"

namespace flatnet {

namespace {

void check_options(const Network& network, const TrainOptions& options) {
  resolve_loss(network.flat(), options.loss);
  if (options.batch == 0) fail("the batch is 0 rows; it must be at least 1");
  if (!std::isfinite(options.huber_delta) || options.huber_delta <= 0)
    fail("Huber's delta is {}; it must be above 0", options.huber_delta);
  if (!std::isfinite(options.clip_norm) || options.clip_norm < 0)
    fail("the gradient's clipping norm is {}; it must be above 0, or 0 for none", options.clip_norm);
  if (std::isnan(options.validation_share) || options.validation_share < 0 || options.validation_share >= 1)
    fail("the validation share is {}; it must be at least 0 and below 1", options.validation_share);
  check_class_weights(options.class_weights, network.outputs());
  if (trainable_weights(network.flat()).count == 0) fail("the network has no weights to train");
}

void check_state(const TrainerState& state, std::size_t weights) {
  if (!state.moments.empty() && state.moments.size() != 2 * weights)
    fail("the trainer's state has {} moments, but the network needs {}", state.moments.size(), 2 * weights);
  if (!state.latest_weights.empty() && state.latest_weights.size() != weights)
    fail("the trainer's state has {} weights, but the network needs {}", state.latest_weights.size(),
         weights);
}

void check_data(const char* operation, const Network& network, const Dataset& data) {
  check_inputs(operation, network, data.inputs);
  check_outputs(operation, "targets", network, data.inputs, data.targets);
  if (data.inputs.rows() == 0) fail("{}: the data has no rows", operation);
  const Extent column{data.inputs.rows(), 1};
  if (data.weights.defined() && data.weights.extent() != column) {
    fail("{}: the row weights are {}, but they must be {}", operation, to_string(data.weights.extent()),
         to_string(column));
  }
}

}  // namespace

class Trainer::Engine {
 public:
  Engine(Network network, TrainOptions options, const Device& device, TrainerState state)
      : network_(std::move(network)),
        options_(std::move(options)),
        rule_(options_.optimizer),
        state_(std::move(state)) {
    check_options(network_, options_);
    check_state(state_, network_.flat().weights.size());
    if (options_.patience == 0) state_.best_epoch = 0;
    if (state_.best_epoch == 0 && !state_.latest_weights.empty())
      network_.set_weights(std::exchange(state_.latest_weights, {}));
    if (!device.is_auto()) start_on(device, !options_.class_weights.empty());
  }

  Progress fit(const Dataset& data, const FitOptions& fit) {
    check_data("fit", network_, data);
    const Split parts = parts_of(data, fit.validation);
    const Attachment attachment(*this, "fit", parts, data.inputs.device());
    started_ = std::chrono::steady_clock::now();
    state_.planned_epochs = state_.epochs + std::min(fit.epochs, Range::to_end - state_.epochs);
    Progress progress{state_.epochs, state_.planned_epochs, 1, unmeasured};
    progress.best_epoch = state_.best_epoch;
    while (state_.epochs < state_.planned_epochs && !out_of_patience()) {
      if (state_.place.rows != batches_.rows()) state_.place = {};
      const Bookmark before{state_.steps, state_.epochs, state_.last_loss, std::exchange(state_.place, {})};
      learner_->begin_epoch(before.place);
      if (!kept_) kept_ = before;
      progress = run_epoch(fit, before.place.steps);
      if (!learner_->weights_are_finite()) diverge("a weight", progress);
      if (progress.fraction == 1 && parts.validation.inputs.defined()) validate(progress);
      learner_->keep();
      kept_ = before;
      if (progress.fraction < 1) break;
      state_.history.push_back(
          {++state_.epochs, progress.loss, progress.validation_loss, progress.validation_accuracy});
      if (!fit.on_epoch(progress)) break;
    }
    return progress;
  }

  Gradient gradient(const Dataset& data) {
    check_data("gradient", network_, data);
    const Attachment attachment(*this, "gradient", {data, {}}, data.inputs.device());
    learner_->accumulate(batches_, {0, batches_.rows()}, dropout_key());
    const double loss = learner_->take_losses().trained / learner_->loss_terms(batches_.rows());
    return {loss, learner_->take_gradient()};
  }

  [[nodiscard]] Network network() const {
    Network current = network_;
    if (learner_ && state_.best_epoch == 0) current.set_weights(learner_->weights());
    return current;
  }

  [[nodiscard]] TrainerState state() const {
    TrainerState current = state_;
    if (learner_ && state_.steps > 0) current.moments = learner_->moments();
    if (learner_ && state_.best_epoch > 0) current.latest_weights = learner_->weights();
    return current;
  }

  [[nodiscard]] const std::vector<EpochRecord>& history() const { return state_.history; }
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
  /// The part of the state that a divergence goes back to.
  struct Bookmark {
    std::uint64_t steps;
    std::size_t epochs;
    double last_loss;
    EpochPlace place;
  };

  /// Holds the data for the length of one call.
  class Attachment {
   public:
    Attachment(Engine& engine, const char* operation, const Split& parts, const Device& home)
        : engine_(engine) {
      if (engine.busy_) fail("{}: a callback may read the trainer, but not train with it", operation);
      engine.attach(parts, home);
      engine.busy_ = true;
    }
    Attachment(const Attachment&) = delete;
    Attachment& operator=(const Attachment&) = delete;
    ~Attachment() {
      engine_.batches_.detach();
      if (engine_.validator_) engine_.validator_->detach();
      engine_.busy_ = false;
    }

   private:
    Engine& engine_;
  };

  [[nodiscard]] Split parts_of(const Dataset& data, const Dataset& validation) const {
    if (validation.inputs.defined()) {
      if (options_.validation_share > 0) fail("fit: give validation data or a validation share, not both");
      check_data("fit: validation", network_, validation);
      return {data, validation};
    }
    if (options_.validation_share > 0) {
      const bool by_class = has_classes(network_.flat(), options_.loss) || !options_.class_weights.empty();
      return split(data, options_.validation_share, options_.seed, by_class);
    }
    if (options_.patience > 0) fail("fit: early stopping needs validation data or a validation share");
    return {data, {}};
  }

  /// `home` is where the caller keeps the data. `auto` trains there, if that is an OpenCL device.
  void attach(const Split& parts, const Device& home) {
    const Dataset& data = parts.training;
    const std::vector<double> weights = row_weights(data, options_.class_weights);
    const bool weighted = !weights.empty();
    if (!learner_) {
      const std::size_t batch = std::min(options_.batch, data.inputs.rows());
      const bool stays = home.info().kind != DeviceKind::host;
      start_on(stays ? home : choose_device(network_.flat(), options_.schedule, batch, true), weighted);
    } else if (learner_->compiled().plan().goal.weighted != weighted) {
      state_.latest_weights = learner_->weights();
      state_.moments = learner_->moments();
      start_on(learner_->compiled().device(), weighted);
    }
    learner_->discard_step();
    if (parts.validation.inputs.defined()) {
      if (!validator_) validator_ = std::make_unique<Validator>(network_.flat(), options_, device());
      validator_->attach(parts.validation, row_weights(parts.validation, options_.class_weights));
    }
    batches_.attach(
        {data.inputs, weighted ? beside(data.targets, weights, network_.precision()) : data.targets},
        learner_->compiled());
  }

  void start_on(const Device& device, bool weighted) {
    const std::vector<double>& weights =
        state_.latest_weights.empty() ? network_.flat().weights : state_.latest_weights;
    learner_ =
        std::make_unique<Learner>(network_.flat(), options_, device, weights, state_.moments, weighted);
    state_.moments = std::vector<double>();
    state_.latest_weights = std::vector<double>();
    kept_.reset();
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

  /// Ends early, with a fraction below 1, if a callback says so or it is interrupted.
  Progress run_epoch(const FitOptions& fit, std::size_t first_step) {
    const std::size_t rows = batches_.rows();
    const std::size_t batch = std::min(options_.batch, rows);
    const std::size_t steps = ceil_div(rows, batch);
    if (first_step >= steps)
      fail("the trainer's state is at step {} of an epoch of {}", first_step + 1, steps);
    if (options_.shuffle && batch < rows)
      batches_.shuffle(random::key(options_.seed, random::Stream::order, state_.epochs));
    Progress progress{state_.epochs + 1, state_.planned_epochs};
    progress.best_epoch = state_.best_epoch;
    const auto take_losses = [&] {
      const LossSums sums = learner_->take_losses();
      if (!std::isfinite(sums.trained)) diverge("the loss", progress);
      return sums;
    };
    const auto measure = [&](std::size_t steps_done) {
      progress.fraction = static_cast<double>(steps_done) / static_cast<double>(steps);
      progress.loss = take_losses().reported / learner_->loss_terms(std::min(rows, steps_done * batch));
      progress.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
    };
    const std::size_t between_checks = learner_->steps_between_checks(batch);
    std::size_t next_check = round_up(first_step + 1, between_checks);
    for (std::size_t step = first_step; step < steps; ++step) {
      const Range own{step * batch, std::min(batch, rows - step * batch)};
      // The first step may be a full batch, and a long one. It can be dropped halfway, as no loss is held
      // yet.
      if ((fit.interrupt != nullptr && *fit.interrupt) ||
          !learner_->accumulate(batches_, own, dropout_key(), step == 0 ? fit.interrupt : nullptr)) {
        if (step == 0) learner_->discard_step();
        state_.place = learner_->loss_so_far();
        state_.place.steps = step;
        state_.place.rows = rows;
        measure(step);
        break;
      }
      const double previous_loss = state_.last_loss;
      if (rule_.needs_loss()) state_.last_loss = take_losses().trained / learner_->loss_terms(own.count);
      const double share = rate_share(static_cast<double>(step) / static_cast<double>(steps));
      learner_->update(rule_.program(),
                       rule_.scalars(++state_.steps, share, state_.last_loss > previous_loss));

      const bool last = step + 1 == steps;
      if (!last && step + 1 < next_check) continue;
      next_check += between_checks;
      measure(step + 1);
      if (!last && !fit.on_progress(progress)) break;
    }
    return progress;
  }

  void validate(Progress& progress) {
    const Validator::Result result = validator_->measure(learner_->device_weights());
    if (!std::isfinite(result.loss)) diverge("the validation loss", progress);
    progress.validation_loss = result.loss;
    progress.validation_accuracy = result.accuracy;
    if (options_.patience == 0 || (state_.best_epoch > 0 && result.loss >= state_.best_loss)) return;
    network_.set_weights(learner_->weights());
    state_.best_epoch = progress.best_epoch = progress.epoch;
    state_.best_loss = result.loss;
  }

  [[nodiscard]] bool out_of_patience() const {
    return state_.best_epoch > 0 && state_.epochs > state_.best_epoch &&
           state_.epochs - state_.best_epoch >= options_.patience;
  }

  [[noreturn]] void diverge(const char* what, const Progress& progress) {
    learner_->roll_back();
    if (kept_) {
      state_.steps = kept_->steps;
      state_.epochs = kept_->epochs;
      state_.last_loss = kept_->last_loss;
      state_.place = kept_->place;
    }
    std::erase_if(state_.history, [&](const EpochRecord& record) { return record.epoch > state_.epochs; });
    fail<DivergedError>(
        "training stopped in epoch {}: {} became NaN or infinite; lower the rate, scale the data, or look "
        "for NaN in it",
        progress.epoch, what);
  }

  Network network_;  ///< Its weights are the best epoch's if there is one, and otherwise the starting ones.
  TrainOptions options_;
  UpdateRule rule_;
  TrainerState state_;  ///< Its moments and latest weights move to the learner.
  std::optional<Bookmark> kept_;
  std::unique_ptr<Learner> learner_;
  std::unique_ptr<Validator> validator_;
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
const std::vector<EpochRecord>& Trainer::history() const { return engine_->history(); }
const TrainOptions& Trainer::options() const { return engine_->options(); }
Device Trainer::device() const { return engine_->device(); }
std::string Trainer::plan() const { return engine_->plan(); }

void print_progress(const Progress& progress) {
  std::string validation;
  if (!std::isnan(progress.validation_loss))
    validation = fmt::format("  validation {:.5g}", progress.validation_loss);
  if (!std::isnan(progress.validation_accuracy))
    validation += fmt::format("  accuracy {:.4f}", progress.validation_accuracy);
  fmt::print(stderr, "epoch {}/{}  loss {:.5g}{}  {:.1f} s\n", progress.epoch, progress.epochs, progress.loss,
             validation, progress.seconds);
}

}  // namespace flatnet
