#include "run/training_loop.hpp"

#include <cmath>
#include <numbers>
#include <utility>

#include "core/limits.hpp"
#include "core/random.hpp"
#include "device/tuned.hpp"
#include "network/endings.hpp"
#include "run/checks.hpp"
#include "run/loss_choice.hpp"
#include "run/results.hpp"
#include "run/row_weights.hpp"
#include "run/training_checks.hpp"

namespace flatnet {

/// Holds the data for the length of one call.
class TrainingLoop::Attachment {
 public:
  Attachment(TrainingLoop& training, const char* operation, const Split& parts, const Device& home,
             std::size_t epochs)
      : training_(training) {
    training.attach(operation, parts, home, epochs);
    training.busy_ = true;
  }
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() {
    training_.batches_.detach();
    if (training_.validator_) training_.validator_->detach();
    training_.busy_ = false;
  }

 private:
  TrainingLoop& training_;
};

TrainingLoop::TrainingLoop(Network network, TrainOptions options, const Device& device, TrainerState state,
                           const Tensor& member_weights)
    : network_(std::move(network)),
      options_(std::move(options)),
      rule_(options_.optimizer),
      state_(std::move(state)) {
  if (options_.loss == Loss::automatic && !options_.loss_formula.empty()) options_.loss = Loss::formula;
  check_options(network_, options_);
  check_state(state_, network_.flat().weights.size());
  chooses_loss_ = options_.loss == Loss::automatic;
  if (state_.ranks == ranks()) resumed_threads_ = state_.threads;
  if (options_.patience == 0) state_.best_epoch = 0;
  if (state_.best_epoch == 0 && !state_.latest_weights.empty())
    network_.set_weights(std::exchange(state_.latest_weights, {}));
  if (member_weights.defined()) {
    members_ = member_weights.rows();
    state_.latest_weights = member_weights.to_vector<double>();
  }
  if (!device.is_auto()) start_on(device, !options_.class_weights.empty());
}

// The choice stands from the first step on, so that no batch of odd targets changes what the outputs mean.
void TrainingLoop::choose_loss(const char* operation, const Dataset& data) {
  if (!chooses_loss_ || busy_) return;
  check_data(operation, network_, data);
  if (state_.steps == 0) {
    options_.loss = loss_for_targets(network_, data.targets, options_.ranks.get());
  } else if (options_.loss == Loss::cross_entropy) {
    check_still_classes(operation, data.targets);
  }
}

Shard TrainingLoop::shard_of(const char* operation, const Dataset& data) const {
  check_data(operation, network_, data);
  Shard shard(options_.ranks.get(), data.inputs.rows(), options_.sharding);
  if (shard.all_rows(data.inputs.rows()) == 0) fail("{}: the data has no rows", operation);
  // With labels such as -1 and 1 the loss would fall without end.
  if (options_.loss == Loss::binary_cross_entropy)
    check_shares("binary cross-entropy needs", data.targets, shard);
  return shard;
}

Progress TrainingLoop::fit(const Dataset& data, const FitOptions& fit) {
  return together(options_, [&] { return run_epochs(data, fit); });
}

Progress TrainingLoop::run_epochs(const Dataset& data, const FitOptions& fit) {
  check_ranks_agree("fit", network_, members_, options_, rule_, state_, fit);
  choose_loss("fit", data);
  const Split parts = parts_of(data, fit.validation);
  const Attachment attachment(*this, "fit", parts, data.inputs.device(), fit.epochs);
  started_ = std::chrono::steady_clock::now();
  const std::size_t end = state_.epochs + std::min(fit.epochs, Range::to_end - state_.epochs);
  // Stretching the old curve would leave a loop of short calls with a rate of nearly 0.
  if (end > state_.planned_epochs || state_.decay_start > state_.epochs) state_.decay_start = state_.epochs;
  state_.planned_epochs = end;
  Progress progress{state_.epochs, state_.planned_epochs, 1, unmeasured};
  progress.best_epoch = state_.best_epoch;
  while (state_.epochs < state_.planned_epochs && !out_of_patience()) {
    if (state_.place.rows != batches_.rows()) state_.place = {};
    const Bookmark before{state_.steps, state_.epochs, state_.last_loss, state_.place};
    on_device_->begin_epoch(before.place);
    state_.place = {};
    if (!on_device_->state().has_kept()) kept_ = before;
    progress = run_epoch(fit, before.place.steps);
    if (!on_device_->state().weights_are_finite()) diverge("a weight", progress);
    if (progress.fraction == 1 && parts.validation.inputs.defined())
      validate(progress, parts.validation_shard);
    on_device_->state().keep();
    kept_ = before;
    if (progress.fraction < 1) break;
    state_.history.push_back(
        {++state_.epochs, progress.loss, progress.validation_loss, progress.validation_accuracy});
    if (on_any_rank(!fit.on_epoch(progress))) break;
  }
  return progress;
}

Gradient TrainingLoop::gradient(const Dataset& data) {
  return together(options_, [&]() -> Gradient {
    check_ranks_agree("gradient", network_, members_, options_, rule_, state_, {});
    choose_loss("gradient", data);
    const Split parts{data, {}, shard_of("gradient", data)};
    const Attachment attachment(*this, "gradient", parts, data.inputs.device(), 1);
    batches_.arrange(batches_.rows(), std::nullopt);
    on_device_->accumulate(batches_, {0, batches_.rows()}, dropout_key());
    const double loss = on_device_->take_losses().trained / on_device_->loss_terms(batches_.rows());
    return {loss, on_device_->take_gradient()};
  });
}

Tensor TrainingLoop::forward(const Tensor& inputs, Tensor out) {
  check_inputs("forward", network_, inputs);
  const Tensor rows = inputs.to(network_.precision());
  if (!out.defined()) out = result_beside(rows, network_.outputs());
  check_result("forward", "outputs", out, {rows.rows(), network_.outputs()}, rows.type());
  prepare("forward", rows.device(), {rows.rows(), Usage::many_calls}, false);
  on_device_->forward({.rows = rows.rows(),
                       .inputs = apart_from(rows, out).matrix(),
                       .outputs = out.matrix(),
                       .dropout_key = dropout_key()});
  return out;
}

void TrainingLoop::backward(const Tensor& inputs, const Tensor& output_gradient,
                            const Tensor& input_gradient) {
  check_inputs("backward", network_, inputs);
  check_outputs("backward", "outputs' gradients", network_, inputs, output_gradient);
  Tensor rows = inputs.to(network_.precision());
  Tensor deltas = output_gradient.to(rows.type());
  if (input_gradient.defined()) {
    check_result("backward", "inputs' gradients", input_gradient, rows.extent(), rows.type());
    rows = apart_from(rows, input_gradient);
    deltas = apart_from(deltas, input_gradient);
  }
  prepare("backward", rows.device(), {rows.rows(), Usage::many_calls}, false);
  on_device_->backward({.rows = rows.rows(),
                        .inputs = rows.matrix(),
                        .targets = deltas.matrix(),
                        .dropout_key = dropout_key(),
                        .derivatives = input_gradient.defined() ? input_gradient.matrix() : Matrix{}});
}

void TrainingLoop::step(const StepOptions& step) {
  together(options_, [&] { update(step); });
}

void TrainingLoop::update(const StepOptions& step) {
  // These come before the first exchange, so that a refusal finds the other ranks' gradients untouched.
  if (!std::isfinite(step.rate_share) || step.rate_share < 0)
    fail("step: the rate's share is {}; it must be at least 0", step.rate_share);
  if (rule_.needs_loss() && !std::isfinite(step.loss))
    fail("step: iRPROP+ needs the loss, and it is {}", step.loss);
  if (!on_device_ || !on_any_rank(on_device_->has_gradient()))
    fail("step: there is no gradient; call backward first");
  double loss = step.loss;
  if (options_.ranks && rule_.needs_loss()) options_.ranks->sum({&loss, 1});
  const bool rose = rule_.needs_loss() && loss > state_.last_loss;
  on_device_->update(rule_, rule_.scalars(state_.steps + 1, step.rate_share, rose));
  ++state_.steps;
  if (rule_.needs_loss()) state_.last_loss = loss;
  // What an earlier `fit` kept is now out of date.
  on_device_->state().forget_kept();
  state_.best_epoch = 0;
}

Network TrainingLoop::network() const {
  Network current = network_;
  if (on_device_ && state_.best_epoch == 0) current.set_weights(on_device_->state().weights());
  return current;
}

TrainerState TrainingLoop::state() const {
  TrainerState current = state_;
  if (on_device_ && state_.steps > 0) current.moments = on_device_->state().moments();
  if (on_device_)
    current.latest_weights = state_.best_epoch > 0 ? on_device_->state().weights() : std::vector<double>();
  return current;
}

Device TrainingLoop::device() const {
  return on_device_ ? on_device_->compiled().device() : chosen_device({options_.batch, Usage::many_calls});
}

Device TrainingLoop::chosen_device(Usage usage) const {
  usage.rows = ceil_div(usage.rows, ranks());
  usage.training = true;
  const Device device = choose_device(network_.flat(), options_.schedule, usage);
  return options_.ranks ? options_.ranks->own(device) : device;
}

Plan TrainingLoop::plan() const {
  return tuned::plan(network_.flat(), goal(false), device_to_plan_for(*device().backend(), goal(false)),
                     options_.schedule);
}

Split TrainingLoop::parts_of(const Dataset& data, const Dataset& validation) const {
  Shard shard = shard_of("fit", data);
  if (validation.inputs.defined()) {
    if (options_.validation_share > 0) fail("fit: give validation data or a validation share, not both");
    return {data, validation, std::move(shard), shard_of("fit: validation", validation)};
  }
  if (options_.validation_share > 0) {
    const bool by_class = has_classes(network_.flat(), options_.loss) || !options_.class_weights.empty();
    return split(data, options_.validation_share, options_.seed, by_class, shard);
  }
  if (options_.patience > 0) fail("fit: early stopping needs validation data or a validation share");
  return {data, {}, std::move(shard)};
}

Goal TrainingLoop::goal(bool weighted) const {
  Goal wanted{.purpose = Purpose::training,
              .weighted = weighted,
              .members = members_,
              .batch = options_.batch,
              .threads = resumed_threads_};
  wanted.loss = {options_.loss, options_.huber_delta, options_.loss_formula};
  if (!options_.ranks && options_.clip_norm == 0 && !rule_.needs_loss())
    wanted.rule = std::make_shared<expr::Program>(rule_.program());
  return wanted;
}

// `home` is where the caller keeps the data. `auto` trains there, if that is an OpenCL device.
void TrainingLoop::prepare(const char* operation, const Device& home, const Usage& usage, bool weighted) {
  if (busy_) fail("{}: a callback may read the trainer, but not train with it", operation);
  if (on_device_) return;
  const bool stays = home.info().kind != DeviceKind::host;
  start_on(stays ? home : chosen_device(usage), weighted);
}

bool TrainingLoop::needs_new_plan(bool weighted) const {
  const Compiled& compiled = on_device_->compiled();
  const Plan& planned = compiled.plan();
  return planned.goal.weighted != weighted ||
         planned.goal.loss.kind != resolve_loss(network_.flat(), options_.loss) ||
         (resumed_threads_ == 0 &&
          compiled.backend().current_info().compute_units > planned.device.compute_units);
}

void TrainingLoop::attach(const char* operation, const Split& parts, const Device& home, std::size_t epochs) {
  const Dataset& data = parts.training;
  const Shard& shard = parts.training_shard;
  const std::vector<double> weights = row_weights(data, options_.class_weights, shard);
  const bool weighted = shard.any(!weights.empty());
  const std::size_t rows = shard.all_rows(data.inputs.rows());
  const std::size_t batch = std::min(options_.batch, rows);
  // A resumed run counts the epochs that it has behind it, and so goes to the device that it came from.
  const double steps = (static_cast<double>(state_.epochs) + static_cast<double>(epochs)) *
                       static_cast<double>(ceil_div(rows, batch));
  prepare(operation, home, {.rows = batch, .calls = steps, .data_rows = data.inputs.rows()}, weighted);
  if (needs_new_plan(weighted)) {
    validator_.reset();
    state_.latest_weights = on_device_->state().weights();
    if (state_.steps > 0) state_.moments = on_device_->state().moments();
    start_on(on_device_->compiled().device(), weighted);
  }
  on_device_->discard_step();
  // A checkpoint holds one rank's count, which unlike ranks could not all go on with.
  const auto threads = static_cast<double>(state_.threads);
  if (on_any_rank(shard.max(threads) != threads)) state_.threads = 0;
  // Once they have stepped together, the ranks need only check that they still agree.
  if (options_.ranks && state_.steps == 0) on_device_->state().copy_from_first_rank();
  if (options_.ranks && state_.steps > 0) static_cast<void>(on_device_->state().weights_are_finite());
  if (parts.validation.inputs.defined()) {
    if (!validator_) validator_ = std::make_unique<Validator>(network_.flat(), options_, device());
    validator_->attach(parts.validation,
                       row_weights(parts.validation, options_.class_weights, parts.validation_shard));
  }
  batches_.attach(
      {data.inputs, weighted ? beside(data.targets, weights, network_.precision()) : data.targets}, shard,
      on_device_->compiled());
}

void TrainingLoop::start_on(const Device& device, bool weighted) {
  const std::vector<double>& weights =
      state_.latest_weights.empty() ? network_.flat().weights : state_.latest_weights;
  on_device_ = std::make_unique<DeviceTrainer>(network_.flat(), goal(weighted), options_, device, weights,
                                               state_.moments);
  const DeviceInfo& planned = on_device_->compiled().plan().device;
  state_.threads = has_threads(planned) ? std::min(planned.compute_units, limits::threads) : 0;
  state_.ranks = ranks();
  state_.moments = std::vector<double>();
  state_.latest_weights = std::vector<double>();
}

std::uint32_t TrainingLoop::dropout_key(std::size_t ahead) const {
  return static_cast<std::uint32_t>(
      random::key(options_.seed, random::Stream::dropout, state_.steps + ahead));
}

double TrainingLoop::rate_share(double epoch_fraction) const {
  if (options_.rate_decay == RateDecay::constant) return 1;
  const double done = (static_cast<double>(state_.epochs - state_.decay_start) + epoch_fraction) /
                      static_cast<double>(state_.planned_epochs - state_.decay_start);
  return (1 + std::cos(std::numbers::pi * done)) / 2;
}

void TrainingLoop::take_steps(Range some, std::size_t of_steps, Range rows) {
  std::vector<std::int64_t> keys;
  std::vector<double> scalars;
  for (std::size_t ahead = 0; ahead < some.count; ++ahead) {
    keys.push_back(dropout_key(ahead));
    const double share = rate_share(static_cast<double>(some.start + ahead) / static_cast<double>(of_steps));
    std::ranges::copy(rule_.scalars(state_.steps + ahead + 1, share, false), std::back_inserter(scalars));
  }
  on_device_->take_steps(batches_, rows, keys, scalars);
  state_.steps += some.count;
}

/// Ends early, with a fraction below 1, if a callback says so or it is interrupted.
Progress TrainingLoop::run_epoch(const FitOptions& fit, std::size_t first_step) {
  const std::size_t rows = batches_.rows();
  const std::size_t batch = std::min(options_.batch, rows);
  const std::size_t steps = ceil_div(rows, batch);
  if (first_step >= steps) fail("the trainer's state is at step {} of an epoch of {}", first_step + 1, steps);
  const std::uint64_t order = random::key(options_.seed, random::Stream::order, state_.epochs);
  batches_.arrange(batch, options_.shuffle && batch < rows ? std::optional(order) : std::nullopt);
  Progress progress{state_.epochs + 1, state_.planned_epochs};
  progress.best_epoch = state_.best_epoch;
  const auto take_losses = [&] {
    const LossSums sums = on_device_->take_losses();
    if (!std::isfinite(sums.trained)) diverge("the loss", progress);
    return sums;
  };
  const auto measure = [&](std::size_t steps_done) {
    progress.fraction = static_cast<double>(steps_done) / static_cast<double>(steps);
    progress.loss = take_losses().reported / on_device_->loss_terms(std::min(rows, steps_done * batch));
    progress.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
  };
  const std::size_t between_checks = on_device_->steps_between_checks(batch);
  std::size_t next_check = round_up(first_step + 1, between_checks);
  for (std::size_t step = first_step; step < steps; ++step) {
    const Range own{step * batch, std::min(batch, rows - step * batch)};
    // The first step may be a full batch, and a long one. It can be dropped halfway, as no loss is held
    // yet.
    const std::atomic<bool>* const abandon = step == 0 ? fit.interrupt : nullptr;
    bool stops = fit.interrupt != nullptr && on_any_rank(*fit.interrupt);
    const std::size_t together = std::min({on_device_->steps_in_launch(batches_, own.count),
                                           next_check - step, (rows - own.start) / own.count});
    if (!stops && together == 0) stops = !on_device_->accumulate(batches_, own, dropout_key(), abandon);
    if (abandon != nullptr ? on_any_rank(stops) : stops) {
      if (step == 0) on_device_->discard_step();
      state_.place = on_device_->losses().place();
      state_.place.steps = step;
      state_.place.rows = rows;
      measure(step);
      break;
    }
    if (together > 0) {
      take_steps({step, together}, steps, own);
      step += together - 1;
    } else {
      const double loss =
          rule_.needs_loss() ? take_losses().trained / on_device_->loss_terms(own.count) : state_.last_loss;
      const double share = rate_share(static_cast<double>(step) / static_cast<double>(steps));
      on_device_->update(rule_, rule_.scalars(state_.steps + 1, share, loss > state_.last_loss));
      ++state_.steps;
      state_.last_loss = loss;
    }

    const bool last = step + 1 == steps;
    if (!last && step + 1 < next_check) continue;
    next_check += between_checks;
    measure(step + 1);
    if (!last && on_any_rank(!fit.on_progress(progress))) break;
  }
  return progress;
}

void TrainingLoop::validate(Progress& progress, const Shard& shard) {
  const Validator::Result result = validator_->measure(on_device_->state().device_weights(), shard);
  if (!std::isfinite(result.loss)) diverge("the validation loss", progress);
  progress.validation_loss = result.loss;
  progress.validation_accuracy = result.accuracy;
  if (options_.patience == 0 || (state_.best_epoch > 0 && result.loss >= state_.best_loss)) return;
  network_.set_weights(on_device_->state().weights());
  state_.best_epoch = progress.best_epoch = progress.epoch;
  state_.best_loss = result.loss;
}

bool TrainingLoop::out_of_patience() const {
  return state_.best_epoch > 0 && state_.epochs > state_.best_epoch &&
         state_.epochs - state_.best_epoch >= options_.patience;
}

void TrainingLoop::diverge(const char* what, const Progress& progress) {
  on_device_->roll_back();
  state_.steps = kept_.steps;
  state_.epochs = kept_.epochs;
  state_.last_loss = kept_.last_loss;
  state_.place = kept_.place;
  std::erase_if(state_.history, [&](const EpochRecord& record) { return record.epoch > state_.epochs; });
  fail<DivergedError>(
      "training stopped in epoch {}: {} became NaN or infinite; lower the rate, scale the data, or look "
      "for NaN in it",
      progress.epoch, what);
}

}  // namespace flatnet
