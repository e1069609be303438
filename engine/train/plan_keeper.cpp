#include "train/plan_keeper.hpp"

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "device/tuned.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "optimize/minimizer.hpp"

namespace flatnet {

PlanKeeper::PlanKeeper(TrainingRun& run, Device device)
    : run_(run),
      named_device_(std::move(device)),
      resumed_threads_(run.state.ranks == run.ranks() ? run.state.threads : 0) {
  check_schedule_applies(run.options.schedule, {&named_device_, 1});
  // The kernels must wait for the data's form, but an impossible schedule can be reported at once.
  if (!named_device_.is_auto()) static_cast<void>(plan());
}

void PlanKeeper::prepare_fit(const char* operation, const Device& home, const Usage& usage,
                             const DataForm& form) {
  if (run_.is_minimizing)
    fail("{}: the loss of `minimize` may only call `forward` and `backward`", operation);
  start(operation, home, usage, form);
  if (trainer_->has_gradient()) run_.state.gradient = trainer_->own_gradient();
  trainer_->disown_gradient();
  run_.has_used_loss = true;
  if (needs_new_plan(form)) plan_again(form);
  trainer_->discard_step();
}

void PlanKeeper::prepare_own_step(const char* operation, const Tensor& inputs) {
  const DataForm form{.sparse = inputs.is_sparse()};
  start(operation, inputs.device(),
        {.rows = inputs.rows(), .calls = Usage::many_calls, .sparse = form.sparse}, form);
  if (trainer_->compiled().plan().goal.sparse != form.sparse) {
    if (trainer_->has_gradient()) fail("{}: the rows of one step must be all sparse or all dense", operation);
    plan_again(form);
  }
  restore_gradient();
}

void PlanKeeper::prepare_validator(const Dataset& rows) {
  if (!validator_ || !validator_->suits(rows))
    validator_ = std::make_unique<Validator>(run_.network.flat(), run_.options, device(), rows);
}

void PlanKeeper::prepare_term_validator(const std::vector<LossPart>& terms) {
  term_passes_.resize(terms.size());
  for (std::size_t part = 0; part < terms.size(); ++part) {
    if (term_passes_[part] && term_passes_[part]->formulas() == *terms[part].residuals) continue;
    term_passes_[part] = std::make_unique<TermPass>(run_.network.flat(), trainer_->compiled().plan().goal,
                                                    terms[part].residuals, device(), run_.options.schedule);
  }
}

Validator::Result PlanKeeper::validate(const LossParts& parts, const Matrix& weights,
                                       Interrupt interrupt) const {
  if (parts.validation_terms.empty()) return validator_->measure(weights, parts.validation_shard, interrupt);
  double loss = 0;
  for (std::size_t part = 0; part < term_passes_.size(); ++part) {
    const LossPart& term = parts.validation_terms[part];
    const Tensor inputs = term.rows.inputs.to(weights.type);
    const Tensor targets = term.rows.targets.to(weights.type);
    const Job rows{inputs.rows(), inputs.matrix(), targets.matrix()};
    loss += term.weight * term_passes_[part]->loss(weights, rows, run_.options.ranks.get(), interrupt);
  }
  interrupt.throw_if_set();
  return {loss, unmeasured};
}

void PlanKeeper::restore_gradient() {
  if (run_.state.gradient.empty()) return;
  if (!trainer_) start_on(device(), {});
  trainer_->restore_gradient(run_.state.gradient);
  run_.state.gradient = std::vector<double>();
}

Network PlanKeeper::network() const {
  const bool is_kept = !trainer_ || run_.state.best_epoch > 0;
  Network current = is_kept ? run_.network : run_.network.without_weights();
  if (!is_kept) run_.assign(current, trainer_->state().weights());
  current.set_input_range(run_.input_range.range());
  return current;
}

TrainerState PlanKeeper::state() const {
  TrainerState current = run_.state;
  if (trainer_ && !run_.busy && trainer_->has_gradient()) current.gradient = trainer_->own_gradient();
  if (trainer_ && run_.state.steps > 0) current.moments = trainer_->state().moments();
  if (trainer_)
    current.latest_weights = run_.state.best_epoch > 0 ? trainer_->state().weights() : std::vector<double>();
  return current;
}

Device PlanKeeper::device() const {
  return trainer_ ? trainer_->compiled().device() : chosen_device({run_.options.batch, Usage::many_calls});
}

Plan PlanKeeper::plan() const {
  const Goal latest = trainer_ ? trainer_->compiled().plan().goal : Goal{};
  const Goal first = goal({.residuals = {latest.formulas()},
                           .classes = latest.target_loss() && latest.target_loss()->classes,
                           .sparse = latest.sparse},
                          0);
  DeviceInfo info = device_to_plan_for(*device().backend(), first);
  if (trainer_) {
    // The built kernels may have needed smaller groups or fewer registers than the device has.
    info.work_group_size = trainer_->compiled().plan().device.work_group_size;
    info.item_registers = trainer_->compiled().plan().device.item_registers;
  }
  return tuned::plan(run_.network.flat(), first, info, run_.options.schedule);
}

Goal PlanKeeper::goal(const DataForm& form, std::size_t part) const {
  const auto& residuals = form.residuals[part];
  const bool minimizes = is_minimizer(run_.options.optimizer);
  task::Training training{TargetLoss{
      {run_.options.loss, run_.options.huber_delta, run_.options.loss_formula}, form.classes, form.weighted}};
  if (residuals) training.loss = residuals;
  if (!run_.options.ranks && run_.options.clip_norm == 0 && !run_.rule.needs_loss() && !minimizes &&
      !residuals && positive_weights(run_.network.flat()).empty())
    training.rule = std::make_shared<expr::Program>(run_.rule.program());
  return {.task = training,
          .unknowns = run_.options.unknowns.size(),
          .sparse = form.sparse,
          .members = run_.members,
          .batch = minimizes ? full_batch : run_.options.batch,
          .threads = resumed_threads_};
}

Device PlanKeeper::chosen_device(Usage usage) const {
  if (!named_device_.is_auto()) return named_device_;
  usage.rows = ceil_div(usage.rows, run_.ranks());
  usage.training = true;
  const Device device = choose_device(run_.network.flat(), run_.options.schedule, usage);
  return run_.options.ranks ? run_.options.ranks->own(device) : device;
}

bool PlanKeeper::needs_new_plan(const DataForm& form) const {
  const auto& residuals = form.residuals;
  const Compiled& compiled = trainer_->compiled();
  const Plan& planned = compiled.plan();
  bool same = trainer_->parts() == residuals.size() && planned.goal.sparse == form.sparse;
  for (std::size_t part = 0; same && part < residuals.size(); ++part) {
    const Goal& known = trainer_->compiled(part).plan().goal;
    const TargetLoss* const loss = known.target_loss();
    same = residuals[part]
               ? known.formulas() && *known.formulas() == *residuals[part]
               : loss != nullptr && loss->weighted == form.weighted && loss->classes == form.classes &&
                     loss->settings.kind == resolve_loss(run_.network.flat(), run_.options.loss);
  }
  // A new plan also takes up any cores that the process has gained.
  return !same || (resumed_threads_ == 0 &&
                   compiled.backend().current_info().compute_units > planned.device.compute_units);
}

void PlanKeeper::start(const char* operation, const Device& home, const Usage& usage, const DataForm& form) {
  run_.check_not_busy(operation);
  if (trainer_) return;
  // `auto` trains where the data is, if that is an OpenCL device.
  const bool stays = named_device_.is_auto() && home.info().kind != DeviceKind::host;
  Usage with_terms = usage;
  with_terms.terms = form.residuals[0] ? form.residuals.size() : 0;
  start_on(stays ? home : chosen_device(with_terms), form);
}

void PlanKeeper::start_on(const Device& device, const DataForm& form) {
  if (run_.state.latest_weights.empty() && !run_.options.unknowns.empty())
    run_.state.latest_weights = run_.scaled_weights();
  const std::vector<double>& weights =
      run_.state.latest_weights.empty() ? run_.network.flat().weights : run_.state.latest_weights;
  std::vector<Goal> goals(form.residuals.size());
  for (std::size_t part = 0; part < goals.size(); ++part) goals[part] = goal(form, part);
  trainer_ = std::make_unique<DeviceTrainer>(run_.network.flat(), goals, run_.options, device, weights,
                                             run_.state.moments);
  const DeviceInfo& planned = trainer_->compiled().plan().device;
  run_.state.threads = has_threads(planned) ? std::min(planned.compute_units, limits::threads) : 0;
  run_.state.ranks = run_.ranks();
  run_.state.moments = std::vector<double>();
  run_.state.latest_weights = std::vector<double>();
  if (run_.state.best_epoch > 0) return;
  // A large embedding's starting weights, as doubles, would take twice the memory of those on the device.
  for (const Range lookup : trainer_->compiled().plan().lookups) run_.network.discard_weights(lookup);
}

void PlanKeeper::plan_again(const DataForm& form) {
  validator_.reset();
  run_.state.latest_weights = trainer_->state().weights();
  if (run_.state.steps > 0) run_.state.moments = trainer_->state().moments();
  start_on(trainer_->compiled().device(), form);
}

}  // namespace flatnet
