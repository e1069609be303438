#include "train/training_loop.hpp"

#include <cmath>
#include <utility>

#include "core/limits.hpp"
#include "dataset/checks.hpp"
#include "dataset/classes.hpp"
#include "dataset/results.hpp"
#include "dataset/row_weights.hpp"
#include "device/tuned.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "optimize/option_use.hpp"
#include "train/loss_choice.hpp"
#include "train/training_checks.hpp"
#include "train/unknowns.hpp"

namespace flatnet {
/// Holds the data for the length of one call.
class TrainingLoop::Attachment {
 public:
  Attachment(TrainingLoop& training, const char* operation, const LossParts& parts, std::size_t epochs)
      : training_(training) {
    training.attach(operation, parts, epochs);
    training.busy_ = true;
  }
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() {
    for (Feed& feed : training_.feeds_) feed.batches.detach();
    if (training_.validator_) training_.validator_->detach();
    // What an exception has left of a step must not pass for the caller's own gradient.
    if (training_.on_device_) training_.on_device_->disown_gradient();
    training_.busy_ = false;
  }

 private:
  TrainingLoop& training_;
};

TrainingLoop::TrainingLoop(Network network, TrainOptions options, const Device& device, TrainerState state,
                           const Tensor& member_weights)
    : network_(std::move(network)),
      options_(std::move(options)),
      named_device_(device),
      rule_(options_.optimizer),
      state_(std::move(state)) {
  if (options_.loss == Loss::automatic && !options_.loss_formula.empty()) options_.loss = Loss::formula;
  listed_unknowns_ = options_.unknowns.size();
  check_unknowns(options_.unknowns);
  if (!member_weights.defined()) {
    gather_unknowns();
    check_state(state_, network_.flat().weights.size(), options_.unknowns.size());
  }
  check_options(network_, options_);
  check_schedule_applies(options_.schedule, {&device, 1});
  check_minimizer(options_.optimizer,
                  total_count(trainable_weights(network_.flat(), options_.unknowns.size())),
                  state_.curvature);
  has_used_loss_ = state_.planned_epochs > 0;
  chooses_loss_ = options_.loss == Loss::automatic;
  if (state_.ranks == ranks()) resumed_threads_ = state_.threads;
  if (options_.patience == 0) state_.best_epoch = 0;
  if (state_.best_epoch == 0 && !state_.latest_weights.empty())
    assign(network_, std::exchange(state_.latest_weights, {}));
  if (member_weights.defined()) {
    members_ = member_weights.rows();
    state_.latest_weights = member_weights.to_vector<double>();
  }
  // The kernels depend on the form of the data, so they wait for that. An impossible schedule need not.
  if (!device.is_auto()) static_cast<void>(plan());
}

void TrainingLoop::gather_unknowns() {
  const Unknowns all = merged_unknowns(options_.unknowns, network_);
  network_.set_unknowns(all);
  // A resumed run trains those that it began with. Weight decay is for data sets, which use no unknown.
  if (state_.steps == 0 && !decays_weights(options_.optimizer))
    options_.unknowns.insert(options_.unknowns.end(), all.begin() + std::ssize(options_.unknowns), all.end());
  // A state that has taken steps without scales holds the unknowns as they are.
  for (std::size_t k = state_.unknown_scales.empty() ? 0 : all.size(); k < options_.unknowns.size(); ++k)
    state_.unknown_scales.push_back(state_.steps == 0 ? unknown_scale(all[k].second) : 1);
}

void TrainingLoop::check_new_unknowns(const char* operation, const LossParts& parts) const {
  if (state_.steps == 0) check_unknowns_are_used(operation, options_.unknowns, listed_unknowns_, parts);
}

// The choice stands from the first step on, so that no batch of odd targets changes what the outputs mean.
void TrainingLoop::choose_loss(const char* operation, const Dataset& data) {
  if (!chooses_loss_ || busy_) return;
  check_data(operation, network_, data);
  if (state_.steps == 0) {
    options_.loss = loss_for_targets(network_, data.targets, options_.ranks.get());
  } else if (options_.loss == Loss::cross_entropy) {
    check_still_classes(operation, network_, data.targets);
  }
}

Progress TrainingLoop::fit(const Dataset& data, const FitOptions& fit) {
  return together(options_, [&] {
    check_ranks_agree("fit", network_, members_, options_, state_, fit);
    choose_loss("fit", data);
    if (std::holds_alternative<LevenbergMarquardt>(options_.optimizer) &&
        resolve_loss(network_.flat(), options_.loss) != Loss::mean_squared)
      fail("fit: Levenberg-Marquardt minimises only squared errors; use BFGS or L-BFGS for this loss");
    return this->fit(with_validation(network_, options_, data, fit.validation), fit);
  });
}

Progress TrainingLoop::fit(const std::vector<Term>& terms, const FitOptions& fit) {
  return together(options_, [&] {
    check_ranks_agree("fit", network_, members_, options_, state_, fit, terms);
    if (fit.validation.inputs.defined()) fail("fit: validation is for a data set, not for terms");
    check_unknowns_do_not_decay(options_.optimizer, network_.unknowns());
    return this->fit(term_parts("fit", terms), fit);
  });
}

LossParts TrainingLoop::term_parts(const char* operation, const std::vector<Term>& terms) const {
  check_options_suit_terms(options_, !chooses_loss_);
  return loss_parts(operation, network_, options_, terms, state_.unknown_scales);
}

Progress TrainingLoop::fit(const LossParts& parts, const FitOptions& fit) {
  check_new_unknowns("fit", parts);
  const Attachment attachment(*this, "fit", parts, fit.epochs);
  return run_epochs(parts, fit);
}

Gradient TrainingLoop::gradient(const Dataset& data, const std::atomic<bool>* interrupt) {
  return together(options_, [&] {
    check_ranks_agree("gradient", network_, members_, options_, state_, {.interrupt = interrupt});
    choose_loss("gradient", data);
    return gradient(loss_parts("gradient", network_, options_, data), interrupt);
  });
}

Gradient TrainingLoop::gradient(const std::vector<Term>& terms, const std::atomic<bool>* interrupt) {
  return together(options_, [&] {
    check_ranks_agree("gradient", network_, members_, options_, state_, {.interrupt = interrupt}, terms);
    return gradient(term_parts("gradient", terms), interrupt);
  });
}

Gradient TrainingLoop::gradient(const LossParts& parts, const std::atomic<bool>* interrupt) {
  const Attachment attachment(*this, "gradient", parts, 1);
  std::vector<double> reported;
  Gradient whole = whole_gradient(*on_device_, feeds_, dropout_key(), reported,
                                  Interrupt(interrupt, options_.ranks.get()));
  const std::span by_unknowns = std::span(whole.weights).last(state_.unknown_scales.size());
  std::ranges::transform(by_unknowns, state_.unknown_scales, by_unknowns.begin(), std::divides{});
  return whole;
}

Tensor TrainingLoop::forward(const Tensor& inputs, Tensor out, Interrupt interrupt) {
  check_inputs("forward", network_, inputs);
  const Tensor rows = inputs.to(network_.precision());
  if (!out.defined()) out = result_beside(rows, network_.outputs());
  check_result("forward", "outputs", out, {rows.rows(), network_.outputs()}, rows.type());
  prepare_own_step("forward", rows);
  on_device_->forward({.rows = rows.rows(),
                       .inputs = apart_from(rows, out).stored(),
                       .outputs = out.matrix(),
                       .dropout_key = dropout_key()},
                      interrupt);
  interrupt.throw_if_set();
  return out;
}

void TrainingLoop::backward(const Tensor& inputs, const Tensor& output_gradient, const Tensor& input_gradient,
                            Interrupt interrupt) {
  check_inputs("backward", network_, inputs);
  check_outputs("backward", "outputs' gradients", network_, inputs, output_gradient);
  Tensor rows = inputs.to(network_.precision());
  Tensor deltas = output_gradient.to(rows.type());
  if (input_gradient.defined()) {
    if (rows.is_sparse()) fail("backward: sparse rows have no gradient of their own; give dense ones");
    check_result("backward", "inputs' gradients", input_gradient, rows.extent(), rows.type());
    rows = apart_from(rows, input_gradient);
    deltas = apart_from(deltas, input_gradient);
  }
  prepare_own_step("backward", rows);
  // An interrupt spoils the gradient on the device, so what was there before waits on the host.
  std::vector<double> before;
  if (interrupt.is_watched() && on_device_->has_gradient()) before = on_device_->own_gradient();
  on_device_->backward({.rows = rows.rows(),
                        .inputs = rows.stored(),
                        .targets = deltas.matrix(),
                        .dropout_key = dropout_key(),
                        .derivatives = input_gradient.defined() ? input_gradient.matrix() : Matrix{}},
                       interrupt);
  if (!interrupt.is_set()) return;
  on_device_->discard_step();
  state_.gradient = std::move(before);
  interrupt.throw_if_set();
}

void TrainingLoop::step(const StepOptions& step) {
  together(options_, [&] { update(step); });
}

void TrainingLoop::update(const StepOptions& step) {
  // These come before the first exchange, so that a refusal finds the other ranks' gradients untouched.
  if (is_minimizer(options_.optimizer))
    fail("step: L-BFGS, BFGS and Levenberg-Marquardt must see the loss itself, so they need `fit`");
  if (!std::isfinite(step.rate_share) || step.rate_share < 0)
    fail("step: the rate's share is {}; it must be at least 0", step.rate_share);
  if (rule_.needs_loss() && !std::isfinite(step.loss))
    fail("step: iRPROP+ needs the loss, and it is {}", step.loss);
  check_options_suit_step(options_, step, has_used_loss_);
  check_new_unknowns("step", {});
  if (busy_) fail("step: a callback may read the trainer, but not train with it");
  restore_gradient();
  if (!on_device_ || !on_any_rank(on_device_->has_gradient()))
    fail("step: there is no gradient; call backward first");
  // `fit` hands out the first rank's weights, but here each rank has used its own already.
  if (options_.ranks && state_.steps == 0)
    check_ranks_start_alike(*options_.ranks, on_device_->state().weights());
  double loss = step.loss;
  if (options_.ranks && rule_.needs_loss()) options_.ranks->sum({&loss, 1});
  const bool rose = rule_.needs_loss() && loss > state_.last_loss;
  on_device_->update(rule_, rule_.scalars(state_.steps + 1, warmth() * step.rate_share, rose));
  ++state_.steps;
  if (rule_.needs_loss()) state_.last_loss = loss;
  // What an earlier `fit` kept is now out of date.
  on_device_->state().forget_kept();
  state_.best_epoch = 0;
}

void TrainingLoop::restore_gradient() {
  if (state_.gradient.empty()) return;
  if (!on_device_) start_on(chosen_device({options_.batch, Usage::many_calls}), {});
  on_device_->restore_gradient(state_.gradient);
  state_.gradient = std::vector<double>();
}

Network TrainingLoop::network() const {
  Network current = network_;
  if (on_device_ && state_.best_epoch == 0) assign(current, on_device_->state().weights());
  return current;
}

void TrainingLoop::assign(Network& network, std::vector<double> weights) const {
  const std::size_t own = weights.size() - options_.unknowns.size();
  Unknowns unknowns = network.unknowns();
  for (std::size_t k = 0; k < options_.unknowns.size(); ++k)
    unknowns[k].second = weights[own + k] * state_.unknown_scales[k];
  network.set_unknowns(std::move(unknowns));
  weights.resize(own);
  network.set_weights(std::move(weights));
}

Unknowns TrainingLoop::unknowns() const { return network().unknowns(); }

TrainerState TrainingLoop::state() const {
  TrainerState current = state_;
  if (on_device_ && !busy_ && on_device_->has_gradient()) current.gradient = on_device_->own_gradient();
  if (on_device_ && state_.steps > 0) current.moments = on_device_->state().moments();
  if (on_device_)
    current.latest_weights = state_.best_epoch > 0 ? on_device_->state().weights() : std::vector<double>();
  return current;
}

Device TrainingLoop::device() const {
  return on_device_ ? on_device_->compiled().device() : chosen_device({options_.batch, Usage::many_calls});
}

Device TrainingLoop::chosen_device(Usage usage) const {
  if (!named_device_.is_auto()) return named_device_;
  usage.rows = ceil_div(usage.rows, ranks());
  usage.training = true;
  const Device device = choose_device(network_.flat(), options_.schedule, usage);
  return options_.ranks ? options_.ranks->own(device) : device;
}

Plan TrainingLoop::plan() const {
  const Goal latest = on_device_ ? on_device_->compiled().plan().goal : Goal{};
  const Goal first = goal({.residuals = {latest.formulas()},
                           .classes = latest.target_loss() && latest.target_loss()->classes,
                           .sparse = latest.sparse},
                          0);
  return tuned::plan(network_.flat(), first, device_to_plan_for(*device().backend(), first),
                     options_.schedule);
}

Goal TrainingLoop::goal(const DataForm& form, std::size_t part) const {
  const Residuals::value_type& residuals = form.residuals[part];
  const bool minimizes = is_minimizer(options_.optimizer);
  task::Training training{
      TargetLoss{{options_.loss, options_.huber_delta, options_.loss_formula}, form.classes, form.weighted}};
  if (residuals) training.loss = residuals;
  if (!options_.ranks && options_.clip_norm == 0 && !rule_.needs_loss() && !minimizes && !residuals)
    training.rule = std::make_shared<expr::Program>(rule_.program());
  return {.task = training,
          .unknowns = options_.unknowns.size(),
          .sparse = form.sparse,
          .members = members_,
          .batch = minimizes ? full_batch : options_.batch,
          .threads = resumed_threads_};
}

// `home` is where the caller keeps the data. `auto` trains there, if that is an OpenCL device.
void TrainingLoop::prepare(const char* operation, const Device& home, const Usage& usage,
                           const DataForm& form) {
  if (busy_) fail("{}: a callback may read the trainer, but not train with it", operation);
  if (on_device_) return;
  const bool stays = named_device_.is_auto() && home.info().kind != DeviceKind::host;
  start_on(stays ? home : chosen_device(usage), form);
}

void TrainingLoop::prepare_own_step(const char* operation, const Tensor& inputs) {
  const DataForm form{.sparse = inputs.is_sparse()};
  prepare(operation, inputs.device(),
          {.rows = inputs.rows(), .calls = Usage::many_calls, .sparse = form.sparse}, form);
  if (on_device_->compiled().plan().goal.sparse != form.sparse) {
    if (on_device_->has_gradient())
      fail("{}: the rows of one step must be all sparse or all dense", operation);
    plan_again(form);
  }
  restore_gradient();
}

void TrainingLoop::plan_again(const DataForm& form) {
  validator_.reset();
  state_.latest_weights = on_device_->state().weights();
  if (state_.steps > 0) state_.moments = on_device_->state().moments();
  start_on(on_device_->compiled().device(), form);
}

bool TrainingLoop::needs_new_plan(const DataForm& form) const {
  const Residuals& residuals = form.residuals;
  const Compiled& compiled = on_device_->compiled();
  const Plan& planned = compiled.plan();
  bool same = on_device_->parts() == residuals.size() && planned.goal.sparse == form.sparse;
  for (std::size_t part = 0; same && part < residuals.size(); ++part) {
    const Goal& known = on_device_->compiled(part).plan().goal;
    const TargetLoss* const loss = known.target_loss();
    same = residuals[part]
               ? known.formulas() && *known.formulas() == *residuals[part]
               : loss != nullptr && loss->weighted == form.weighted && loss->classes == form.classes &&
                     loss->settings.kind == resolve_loss(network_.flat(), options_.loss);
  }
  return !same || (resumed_threads_ == 0 &&
                   compiled.backend().current_info().compute_units > planned.device.compute_units);
}

void TrainingLoop::attach(const char* operation, const LossParts& parts, std::size_t epochs) {
  const LossPart& first = parts.training[0];
  const std::vector<double> weights =
      row_weights(first.rows, options_.class_weights, network_.outputs(), first.shard);
  DataForm form{.residuals = {},
                .weighted = first.shard.any(!weights.empty()),
                .classes = !first.residuals && holds_class_numbers(first.rows.targets, network_.outputs()),
                .sparse = first.rows.inputs.is_sparse()};
  if (first.shard.any(form.sparse) != form.sparse) fail("{}: only some ranks have sparse rows", operation);
  std::size_t rows = 0;
  for (const LossPart& part : parts.training) {
    form.residuals.push_back(part.residuals);
    rows = std::max(rows, part.shard.all_rows(part.rows.inputs.rows()));
  }
  const std::size_t batch = is_minimizer(options_.optimizer) ? rows : std::min(options_.batch, rows);
  // A resumed run counts the epochs that it has behind it, and so goes to the device that it came from.
  const double steps = (static_cast<double>(state_.epochs) + static_cast<double>(epochs)) *
                       static_cast<double>(ceil_div(rows, batch));
  prepare(operation, first.rows.inputs.device(),
          {.rows = batch, .calls = steps, .data_rows = ceil_div(rows, ranks()), .sparse = form.sparse}, form);
  if (on_device_->has_gradient()) state_.gradient = on_device_->own_gradient();
  on_device_->disown_gradient();
  has_used_loss_ = true;
  if (needs_new_plan(form)) plan_again(form);
  on_device_->discard_step();
  // A checkpoint holds one rank's count, which unlike ranks could not all go on with.
  const auto threads = static_cast<double>(state_.threads);
  if (on_any_rank(first.shard.max(threads) != threads)) state_.threads = 0;
  // Once they have stepped together, the ranks need only check that they still agree.
  if (options_.ranks && state_.steps == 0) on_device_->state().copy_from_first_rank();
  if (options_.ranks && state_.steps > 0) static_cast<void>(on_device_->state().weights_are_finite());
  if (parts.validation.inputs.defined()) {
    if (!validator_ || !validator_->suits(parts.validation))
      validator_ = std::make_unique<Validator>(network_.flat(), options_, device(), parts.validation);
    validator_->attach(parts.validation, row_weights(parts.validation, options_.class_weights,
                                                     network_.outputs(), parts.validation_shard));
  }
  feeds_.resize(parts.training.size());
  for (std::size_t index = 0; index < feeds_.size(); ++index) {
    const LossPart& part = parts.training[index];
    const Tensor targets =
        form.weighted ? beside(part.rows.targets, weights, network_.precision()) : part.rows.targets;
    feeds_[index].batches.attach({part.rows.inputs, targets}, part.shard, on_device_->compiled(index));
    feeds_[index].weight = part.weight;
  }
}

void TrainingLoop::start_on(const Device& device, const DataForm& form) {
  if (state_.latest_weights.empty() && !options_.unknowns.empty()) {
    state_.latest_weights = network_.flat().weights;
    for (std::size_t k = 0; k < options_.unknowns.size(); ++k)
      state_.latest_weights.push_back(network_.unknowns()[k].second / state_.unknown_scales[k]);
  }
  const std::vector<double>& weights =
      state_.latest_weights.empty() ? network_.flat().weights : state_.latest_weights;
  std::vector<Goal> goals(form.residuals.size());
  for (std::size_t part = 0; part < goals.size(); ++part) goals[part] = goal(form, part);
  on_device_ =
      std::make_unique<DeviceTrainer>(network_.flat(), goals, options_, device, weights, state_.moments);
  const DeviceInfo& planned = on_device_->compiled().plan().device;
  state_.threads = has_threads(planned) ? std::min(planned.compute_units, limits::threads) : 0;
  state_.ranks = ranks();
  state_.moments = std::vector<double>();
  state_.latest_weights = std::vector<double>();
}

}  // namespace flatnet
