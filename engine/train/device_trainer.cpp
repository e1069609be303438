#include "train/device_trainer.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "dataset/steps.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "optimize/minimizer.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

/// The most rows that are added to a gradient's copies before those are set aside.
constexpr std::size_t rows_in_sum = 65536;

}  // namespace

double loss_divisor(const Plan& plan, std::size_t rows) {
  if (plan.goal.formulas()) return static_cast<double>(rows);
  const OutputSteps outputs(plan.network);
  return static_cast<double>(rows) *
         static_cast<double>(outputs.count *
                             (plan.goal.loss_kind() == Loss::cross_entropy ? 1 : outputs.width));
}

DeviceTrainer::DeviceTrainer(const FlatNetwork& network, std::span<const Goal> goals,
                             const TrainOptions& options, const Device& device,
                             std::span<const double> weights, std::span<const double> moments)
    : training_([&] {
        std::vector<std::unique_ptr<Pass>> passes;
        for (const Goal& goal : goals)
          passes.push_back(std::make_unique<Pass>(network, goal, device, options.schedule));
        return passes;
      }()),
      jacobians_(goals.size()),
      means_(goals.size()),
      layers_(seen_by_loss(network, Loss::automatic)),
      schedule_(options.schedule),
      ranks_(options.ranks.get()),
      arrays_(compiled()),
      state_(arrays_, ranks_, weights, moments),
      gradient_(arrays_) {
  if (options.clip_norm > 0) clip_.emplace(options.clip_norm);
  for (std::size_t part = 0; part < goals.size(); ++part) {
    gradient_.reserve(compiled(part).plan().gradient_copies);
    if (const auto formulas = goals[part].formulas(); formulas && formulas->means() > 0)
      means_[part] = std::make_unique<TermPass>(layers_, goals[part], formulas, device, schedule_);
    const double report_scale =
        goals[part].formulas() ? 1 : report_scale_for(network, goals[part].loss_kind());
    losses_.emplace_back(arrays_, ranks_, report_scale, is_minimizer(options.optimizer));
  }
}

void DeviceTrainer::run(Pass& pass, const Job& job) {
  if (pass.version != state_.version()) pass.load_weights(state_.device_weights());
  pass.version = state_.version();
  pass.run(job, pass.workspace);
}

bool DeviceTrainer::may_launch(const Pass& pass, std::size_t rows, Interrupt interrupt) {
  if (!interrupt.is_watched()) return true;
  // Launches that wait in a device's queue cannot be stopped, so the queue is kept short.
  if (queued_rows_ >= prompt_launch_rows(pass.plan())) {
    pass.backend().finish();
    queued_rows_ = 0;
  }
  queued_rows_ += rows;
  return !interrupt.is_set();
}

template <class JobOf>
void DeviceTrainer::add_gradient(Pass& pass, std::size_t rows, std::size_t most, Interrupt interrupt,
                                 const JobOf& job_of) {
  const Plan& plan = pass.plan();
  most = std::min({most, prompt_launch_rows(plan), rows_in_sum});
  if (incomplete_) discard_step();
  incomplete_ = true;
  std::size_t set_aside = 0;
  for (std::size_t done = 0; done < rows; done += most) {
    if (done - set_aside >= rows_in_sum) {
      gradient_.set_aside(set_aside == 0);
      set_aside = done;
    }
    const Range some{done, std::min(most, rows - done)};
    if (!may_launch(pass, some.count, interrupt)) return;
    Job job = job_of(some);
    gradient_.prepare(job, plan);
    job.position = done;
    run(pass, job);
  }
  if (set_aside > 0) gradient_.take_back();
  incomplete_ = false;
}

void DeviceTrainer::accumulate(std::size_t part, Feed& feed, Range rows, std::uint32_t dropout_key,
                               Interrupt interrupt) {
  const Range own = feed.batches.own(rows);
  const std::size_t members = compiled().plan().goal.members;
  if (means_[part]) means_[part]->settle(state_.device_weights(), feed.batches.job(own), ranks_, interrupt);
  // Clearing the gradient that an interrupt has cut short would also move the marks of `begin_step`.
  if (interrupt.is_set()) return;
  add_gradient(*training_[part], own.count, losses_[part].capacity() / members, interrupt, [&](Range some) {
    Job job = feed.batches.job({own.start + some.start, some.count});
    losses_[part].prepare(job, job.rows * members);
    job.loss_scale = feed.weight / loss_divisor(rows.count);
    job.dropout_key = dropout_key;
    job.members = {0, members, 0, job.rows};
    return job;
  });
}

void DeviceTrainer::begin_step(std::size_t part, std::size_t own_rows) {
  losses_[part].mark(own_rows * compiled().plan().goal.members);
}

void DeviceTrainer::abandon_step() {
  gradient_.clear();
  incomplete_ = false;
  for (LossLog& log : losses_) log.rewind();
}

void DeviceTrainer::differentiate(std::size_t part, const Job& job) {
  if (!jacobians_[part]) {
    Goal goal = compiled(part).plan().goal;
    goal.task = task::WeightJacobian{TrainingLoss(goal.as<task::Training>()->loss)};
    jacobians_[part] = std::make_unique<Pass>(layers_, goal, compiled().device(), schedule_);
  }
  run(*jacobians_[part], job);
}

std::size_t DeviceTrainer::steps_in_launch(const Batches& batches, std::size_t rows) const {
  const Plan& plan = compiled().plan();
  if (!plan.takes_steps() || !batches.are_on_device() || plan.copies_for(rows) > 1 || !gradient_.empty() ||
      rows > std::min(plan.launch_rows, rows_in_sum))
    return 0;
  // A member has one compute unit, and a small step takes far longer than its arithmetic.
  const double flops = std::max(thresholds::one_group_flops, plan.flops_per_row * static_cast<double>(rows)) *
                       static_cast<double>(ceil_div(plan.goal.members, plan.tuning.units));
  const auto in_time = static_cast<std::size_t>(thresholds::launch_flops / flops);
  return std::min(std::max<std::size_t>(1, in_time), losses_[0].capacity_for(rows * plan.goal.members));
}

void DeviceTrainer::take_steps(Batches& batches, Range rows, std::span<const std::int64_t> dropout_keys,
                               std::span<const double> scalars) {
  const std::size_t count = dropout_keys.size();
  const Plan& plan = compiled().plan();
  if (incomplete_) discard_step();
  incomplete_ = true;
  Job job = batches.job(rows);
  losses_[0].prepare(job, count * rows.count * plan.goal.members);
  job.loss_scale = 1 / loss_divisor(rows.count);
  job.members = {0, plan.goal.members, 0, count * rows.count};
  job.steps = {count, state_.hand_over(),
               step_scalars_.matrix(compiled().backend(), plan.type(), count, rule_scalars),
               step_keys_.matrix(compiled().backend(), DType::i64, 1, count)};
  upload(scalars, job.steps.scalars);
  copy(host_matrix(dropout_keys.data(), DType::i64, {1, count}), job.steps.dropout_keys);
  gradient_.prepare(job, plan);
  run(*training_[0], job);
  gradient_.hand_over();
  if (plan.overwrites_gradient()) gradient_.note_stale();
  incomplete_ = false;
}

DeviceTrainer::Pass& DeviceTrainer::pass_for(const Task& task, std::size_t directions, bool to_inputs) {
  const Goal& first = compiled().plan().goal;
  const Goal goal{.task = task,
                  .unknowns = first.unknowns,
                  .sparse = first.sparse,
                  .threads = first.threads,
                  .directions = directions};
  Pass& pass =
      own_passes_
          .try_emplace({goal.purpose(), directions, to_inputs}, layers_, goal, compiled().device(), schedule_)
          .first->second;
  gradient_.reserve(pass.plan().gradient_copies);
  return pass;
}

void DeviceTrainer::forward(const Job& job, Interrupt interrupt, std::size_t directions) {
  Pass& pass = pass_for(task::Outputs{compiled().plan().goal.drops_units()}, directions, false);
  const std::size_t most = interrupt.is_watched() ? prompt_launch_rows(pass.plan()) : job.rows;
  for (std::size_t done = 0; done < job.rows && may_launch(pass, most, interrupt); done += most)
    run(pass, job.of_rows({done, std::min(most, job.rows - done)}));
}

void DeviceTrainer::backward(const Job& job, Interrupt interrupt, std::size_t directions) {
  const bool to_inputs = static_cast<bool>(job.derivatives);
  Pass& pass =
      pass_for(task::WeightGradient{compiled().plan().goal.drops_units(), to_inputs}, directions, to_inputs);
  add_gradient(pass, job.rows, job.rows, interrupt, [&](Range part) { return job.of_rows(part); });
}

void DeviceTrainer::update(const UpdateRule& rule, std::span<const double> scalars) {
  // The other ranks may step although this one's gradient was cut short.
  if (incomplete_) discard_step();
  incomplete_ = true;
  if (ranks_ != nullptr) gradient_.sum_over(*ranks_);
  if (clip_) gradient_.clip(*clip_);
  state_.update(rule, scalars, gradient_.hand_over(), gradient_.lookups());
  if (compiled().plan().overwrites_gradient()) gradient_.note_stale();
  incomplete_ = false;
}

std::vector<double> DeviceTrainer::take_gradient() {
  incomplete_ = true;
  if (ranks_ != nullptr) gradient_.sum_over(*ranks_);
  std::vector<double> sum = gradient_.sum();
  gradient_.clear();
  incomplete_ = false;
  return sum;
}

LossSums DeviceTrainer::take_losses(std::size_t part) {
  // If taking the losses throws, the gradient that goes with them must not be used either.
  const bool was_incomplete = std::exchange(incomplete_, true);
  const LossSums sums = losses_[part].take();
  incomplete_ = was_incomplete;
  return sums;
}

// The interval follows from the work and not from a clock, so that the sums round alike in every run.
std::size_t DeviceTrainer::steps_between_checks(std::size_t batch) const {
  constexpr double flops_between_checks = 4e10;
  const Plan& plan = compiled().plan();
  const double rows =
      std::min(4 * static_cast<double>(losses_[0].capacity()),
               std::ceil(flops_between_checks / plan.flops_per_row / static_cast<double>(plan.goal.members)));
  const double agreed = ranks_ == nullptr ? rows : std::ranges::min(ranks_->from_each(rows));
  return ceil_div(static_cast<std::size_t>(agreed), batch);
}

EpochPlace DeviceTrainer::place() {
  if (!compiled().plan().goal.formulas()) return losses_[0].place();
  EpochPlace place;
  for (std::size_t part = 0; part < parts(); ++part) place.term_sums.push_back(take_losses(part).reported);
  return place;
}

void DeviceTrainer::begin_epoch(const EpochPlace& place) {
  for (std::size_t part = 0; part < parts(); ++part)
    losses_[part].begin_epoch(part < place.term_sums.size() ? EpochPlace{.loss_sum = place.term_sums[part]}
                                                            : place);
  state_.copy_aside();
}

void DeviceTrainer::roll_back() {
  state_.roll_back();
  discard_step();
}

void DeviceTrainer::discard_step() {
  if (incomplete_ || !gradient_.empty()) gradient_.clear();
  incomplete_ = false;
  for (LossLog& log : losses_) log.clear();
}

}  // namespace flatnet
