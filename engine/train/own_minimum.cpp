// `Trainer::minimize`: BFGS or L-BFGS on a loss that the caller computes.
#include <chrono>
#include <cmath>

#include "core/fail.hpp"
#include "optimize/option_use.hpp"
#include "train/epoch_log.hpp"
#include "train/own_loss.hpp"
#include "train/rate_schedule.hpp"
#include "train/training_checks.hpp"
#include "train/weight_objective.hpp"

namespace flatnet::own_loss {
namespace {

/// Calls the caller's loss, and takes the gradient that it has left on the device.
Gradient call_loss(TrainingRun& run, PlanKeeper& plans, const std::function<double()>& loss) {
  double value = loss();
  if (run.options.ranks) run.options.ranks->sum({&value, 1});
  DeviceTrainer* const trainer = plans.trainer();
  if (trainer != nullptr && !std::isfinite(value)) {
    trainer->discard_step();
    return {HUGE_VAL, std::vector(trainer->compiled().plan().weight_count(), unmeasured)};
  }
  if (trainer == nullptr || !run.on_any_rank(trainer->has_gradient()))
    fail("minimize: the loss has left no gradient; it must call backward");
  return {value, trainer->take_gradient()};
}

class CallersLoss final : public WeightObjective {
 public:
  CallersLoss(TrainingRun& run, PlanKeeper& plans, const std::function<double()>& loss, Interrupt interrupt)
      : WeightObjective(plans, run.options.ranks.get(), interrupt), run_(run), keeper_(plans), loss_(loss) {}

  Tensor curvature(const Point& /*point*/) override { fail("minimize: the loss has no residuals"); }

 private:
  Gradient measure(std::vector<double>& /*reported*/) override {
    interrupt_.throw_if_set();
    return call_loss(run_, keeper_, loss_);
  }

  TrainingRun& run_;
  PlanKeeper& keeper_;
  const std::function<double()>& loss_;
};

/// Marks the run for the length of the call. A trial that fails may leave part of a gradient behind.
class Minimizing {
 public:
  Minimizing(TrainingRun& run, const PlanKeeper& plans) : run_(run), plans_(plans) {
    run.is_minimizing = true;
  }
  Minimizing(const Minimizing&) = delete;
  Minimizing& operator=(const Minimizing&) = delete;
  ~Minimizing() {
    run_.is_minimizing = false;
    if (plans_.trainer() != nullptr) plans_.trainer()->disown_gradient();
  }

 private:
  TrainingRun& run_;
  const PlanKeeper& plans_;
};

void check_call(const TrainingRun& run, const PlanKeeper& plans, const FitOptions& fit) {
  if (!is_minimizer(run.options.optimizer) ||
      std::holds_alternative<LevenbergMarquardt>(run.options.optimizer))
    fail<UsageError>("minimize: it needs BFGS or L-BFGS; Adam and its kin take `step`");
  refuse_if(fit.validation.inputs.defined() || !fit.validation_terms.empty(), "validation",
            "`minimize` follows a loss of your own");
  check_options_suit_step(run.options, {}, run.has_used_loss);
  run.check_new_unknowns("minimize", {});
  run.check_not_busy("minimize");
  if (run.is_minimizing) fail("minimize: its loss may only call `forward` and `backward`");
  if (!run.state.gradient.empty() || (plans.trainer() != nullptr && plans.trainer()->has_gradient()))
    fail("minimize: an earlier `backward` has left a gradient; call it only from within the loss");
  check_ranks_agree("minimize", run, fit);
}

}  // namespace

Progress minimize(TrainingRun& run, PlanKeeper& plans, const std::function<double()>& loss,
                  const FitOptions& fit) {
  check_call(run, plans, fit);
  const Minimizing minimizing(run, plans);
  const auto started = std::chrono::steady_clock::now();
  // The first rows that the loss brings choose the device.
  if (plans.trainer() == nullptr) call_loss(run, plans, loss);
  if (run.options.ranks) {
    run.input_range.share(*run.options.ranks);
    if (run.state.steps == 0) plans.trainer()->state().copy_from_first_rank();
  }
  // The weights that an earlier `fit` kept, for a divergence or as the best, will be out of date.
  plans.trainer()->state().forget_kept();
  run.state.best_epoch = 0;
  plan_epochs(run.state, fit.epochs);
  Progress progress{run.state.epochs, run.state.planned_epochs, 1, unmeasured};
  CallersLoss objective(run, plans, loss, run.interrupt(fit.interrupt));
  EpochLog log(run, plans);
  Point point;
  try {
    point = objective.first_point();
    if (!std::isfinite(point.loss) ||
        !std::ranges::all_of(point.gradient, [](double slope) { return std::isfinite(slope); }))
      fail<DivergedError>("minimize: the loss or its gradient is NaN or infinite at the first weights");
    const double first_loss = progress.loss = point.loss;
    while (progress.stop == Stop::running && run.state.epochs < run.state.planned_epochs) {
      const Outcome outcome = improve(run.options.optimizer, objective, point, run.state.curvature);
      objective.move_to(point.weights);
      ++run.state.steps;
      ++progress.epoch;
      progress.loss = point.loss;
      progress.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
      progress.stop = stop_after(outcome, point, run.network.precision(),
                                 [&] { return std::max(1.0, std::abs(first_loss / point.loss)); });
      progress.converged = progress.stop == Stop::converged;
      log.add(progress);
      if (run.on_any_rank(!fit.on_epoch(progress)) && progress.stop == Stop::running)
        progress.stop = Stop::callback;
    }
  } catch (const InterruptedError&) {
    if (!point.weights.empty()) objective.move_to(point.weights);
    progress.stop = Stop::interrupted;
  } catch (...) {
    if (!point.weights.empty()) objective.move_to(point.weights);
    throw;
  }
  if (progress.stop == Stop::running) progress.stop = Stop::epochs;
  return progress;
}

}  // namespace flatnet::own_loss
