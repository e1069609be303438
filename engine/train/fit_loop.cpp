#include "train/fit_loop.hpp"

#include <chrono>

#include "core/fail.hpp"
#include "core/random.hpp"
#include "train/full_batch.hpp"
#include "train/rate_schedule.hpp"

namespace flatnet {
namespace {

/// Lives for one call of `fit`.
class FitLoop {
 public:
  FitLoop(TrainingRun& run, const PlanKeeper& plans, EpochLog& log, std::span<Feed> feeds,
          const LossParts& parts, const FitOptions& fit)
      : run_(run), plans_(plans), log_(log), feeds_(feeds), parts_(parts), fit_(fit) {}

  Progress run() {
    plan_epochs(state_, fit_.epochs);
    Progress progress{state_.epochs, state_.planned_epochs, 1, unmeasured};
    try {
      log_.begin_fit(parts_, interrupt_);
    } catch (const InterruptedError&) {
      progress = epoch_start(Stop::interrupted);
    }
    progress.best_epoch = state_.best_epoch;
    if (is_minimizer(run_.options.optimizer))
      whole_loss_ = std::make_unique<FullBatch>(plans_, feeds_, run_.options.ranks.get(), interrupt_);
    while (progress.stop == Stop::running && state_.epochs < state_.planned_epochs &&
           !log_.out_of_patience()) {
      progress = next_epoch();
      if (progress.fraction < 1) break;
      log_.add(progress);
      if (run_.on_any_rank(!fit_.on_epoch(progress)) && progress.stop == Stop::running)
        progress.stop = Stop::callback;
    }
    if (progress.stop == Stop::running)
      progress.stop = log_.out_of_patience() ? Stop::patience : Stop::epochs;
    log_.end_fit(parts_);
    return progress;
  }

 private:
  /// Returns the progress of the next epoch, before any of it has been done.
  [[nodiscard]] Progress epoch_start(Stop stop) const {
    return {.epoch = state_.epochs + 1,
            .epochs = state_.planned_epochs,
            .loss = unmeasured,
            .best_epoch = state_.best_epoch,
            .stop = stop};
  }

  /// Runs and validates one epoch. If the epoch is cut short, its fraction is below 1 and `stop` says why.
  Progress next_epoch() {
    const std::size_t terms = has_terms() ? feeds_.size() : 0;
    if (state_.place.rows != rows_ || state_.place.term_sums.size() != terms) state_.place = {};
    const EpochPlace& place = log_.begin_epoch();
    Progress progress = whole_loss_ ? improve_once(place.steps > 0) : run_batches(place.steps);
    if (!trainer_.state().weights_are_finite()) diverge("a weight", progress);
    // An interrupted minimiser has changed nothing, so its place stays as it was.
    if (whole_loss_ && progress.stop == Stop::interrupted) state_.place = place;
    if (progress.fraction == 1 && parts_.has_validation()) validate(progress);
    log_.end_epoch();
    return progress;
  }

  void validate(Progress& progress) {
    try {
      const Validator::Result result = plans_.validate(parts_, trainer_.state().device_weights(), interrupt_);
      if (!std::isfinite(result.loss)) diverge("the validation loss", progress);
      progress.validation_loss = result.loss;
      progress.validation_accuracy = result.accuracy;
      log_.keep_if_best(progress);
    } catch (const InterruptedError&) {
      // The next `fit` will find no step of this epoch left, and go straight to the validation.
      const std::size_t steps = whole_loss_ ? 1 : ceil_div(rows_, batch_);
      keep_place(steps);
      progress.fraction = static_cast<double>(steps) / static_cast<double>(steps + 1);
      progress.stop = Stop::interrupted;
      progress.converged = false;
    }
  }

  /// Runs an epoch's mini-batches from `first_step` on. A callback or an interrupt may end it early.
  Progress run_batches(std::size_t first_step) {
    const std::size_t steps = ceil_div(rows_, batch_);
    if (first_step > steps)
      fail("the trainer's state is at step {} of an epoch of {}", first_step + 1, steps);
    std::uint64_t order = random::key(run_.options.seed, random::Stream::order, state_.epochs);
    for (Feed& feed : feeds_) {
      const bool shuffles = run_.options.shuffle && feed.steps_in_pass(batch_) > 1;
      feed.batches.arrange(batch_, shuffles ? std::optional(order) : std::nullopt);
      order = random::key(order, random::Stream::order, 0);
    }
    Progress progress = epoch_start(Stop::running);
    std::vector<double> reported;
    const auto measure = [&](std::size_t steps_done) {
      progress.fraction = static_cast<double>(steps_done) / static_cast<double>(steps);
      take_losses(steps_done, progress, reported);
      for (std::size_t part = 0; part < feeds_.size(); ++part)
        reported[part] /= trainer_.loss_divisor(feeds_[part].rows_in(steps_done, batch_));
      report(reported, progress);
    };
    const std::size_t between_checks = trainer_.steps_between_checks(batch_);
    // Ranks must exchange a message to learn of an interrupt, which would slow short steps down.
    const std::size_t between_looks =
        run_.options.ranks ? std::clamp<std::size_t>(between_checks / 64, 1, 16) : 1;
    if (first_step == steps) measure(steps);
    std::size_t next_check = round_up(first_step + 1, between_checks);
    for (std::size_t step = first_step; step < steps; ++step) {
      const Range own = feeds_[0].rows_of(step, batch_);
      const Interrupt interrupt = (step - first_step) % between_looks == 0 ? interrupt_ : Interrupt();
      // Some plans can take several whole steps in one launch.
      const std::size_t in_launch = std::min({trainer_.steps_in_launch(feeds_[0].batches, own.count),
                                              next_check - step, (rows_ - own.start) / own.count});
      if (in_launch > 0 ? interrupt.is_set_anywhere() : !accumulate(step, interrupt)) {
        keep_place(step);
        measure(step);
        progress.stop = Stop::interrupted;
        break;
      }
      if (in_launch > 0) {
        take_steps({step, in_launch}, steps);
        step += in_launch - 1;
      } else {
        const double loss = run_.rule.needs_loss() ? take_losses(step, progress, reported) : state_.last_loss;
        trainer_.update(run_.rule, run_.rule.scalars(state_.steps + 1, rate_share(run_, step, steps),
                                                     loss > state_.last_loss));
        ++state_.steps;
        state_.last_loss = loss;
      }

      const bool last = step + 1 == steps;
      if (!last && step + 1 < next_check) continue;
      next_check += between_checks;
      measure(step + 1);
      if (!last && run_.on_any_rank(!fit_.on_progress(progress))) {
        progress.stop = Stop::callback;
        break;
      }
    }
    return progress;
  }

  /// Adds up a step's gradient and losses. If it is interrupted it adds nothing, and returns false.
  bool accumulate(std::size_t step, Interrupt interrupt) {
    for (std::size_t part = 0; part < feeds_.size(); ++part)
      trainer_.begin_step(part, feeds_[part].batches.own(feeds_[part].rows_of(step, batch_)).count);
    for (std::size_t part = 0; part < feeds_.size(); ++part)
      trainer_.accumulate(part, feeds_[part], feeds_[part].rows_of(step, batch_), run_.dropout_key(),
                          interrupt);
    if (!interrupt.is_set_anywhere()) return true;
    trainer_.abandon_step();
    return false;
  }

  /// Takes `some` of the epoch's steps in one launch.
  void take_steps(Range some, std::size_t of_steps) {
    std::vector<std::int64_t> keys;
    std::vector<double> scalars;
    for (std::size_t ahead = 0; ahead < some.count; ++ahead) {
      keys.push_back(run_.dropout_key(ahead));
      std::ranges::copy(
          run_.rule.scalars(state_.steps + ahead + 1, rate_share(run_, some.start, of_steps, ahead), false),
          std::back_inserter(scalars));
    }
    trainer_.take_steps(feeds_[0].batches, feeds_[0].rows_of(some.start, batch_), keys, scalars);
    state_.steps += some.count;
  }

  /// Returns the mean loss as trained on, which is right only if exactly one step has run since the last
  /// call. Sets `reported` to each part's sum of losses since the epoch began, in the targets' units.
  double take_losses(std::size_t step, const Progress& progress, std::vector<double>& reported) {
    double loss = 0;
    reported.resize(feeds_.size());
    for (std::size_t part = 0; part < feeds_.size(); ++part) {
      const LossSums sums = trainer_.take_losses(part);
      if (!std::isfinite(sums.trained)) diverge(loss_name(part), progress);
      loss += feeds_[part].weight * sums.trained /
              trainer_.loss_divisor(feeds_[part].rows_of(step, batch_).count);
      reported[part] = sums.reported;
    }
    return loss;
  }

  /// Runs a minimiser's epoch, which is one step on all the rows. If the epoch `has_stepped` before an
  /// interrupt, this only measures its loss.
  Progress improve_once(bool has_stepped) {
    FullBatch& loss = *whole_loss_;
    Progress progress = epoch_start(Stop::interrupted);
    try {
      if (point_.weights.empty()) point_ = loss.first_point();
    } catch (const InterruptedError&) {
      return progress;
    }
    for (std::size_t part = 0; part < feeds_.size(); ++part) {
      if (!std::isfinite(point_.loss) && !std::isfinite(point_.reported[part]))
        diverge(loss_name(part), progress);
    }
    const auto is_finite = [](double value) { return std::isfinite(value); };
    if (!is_finite(point_.loss) || !std::ranges::all_of(point_.gradient, is_finite))
      diverge("the gradient", progress);
    log_.note_start(point_.reported);
    Outcome outcome = Outcome::moved;
    try {
      if (!has_stepped) outcome = improve(run_.options.optimizer, loss, point_, state_.curvature);
    } catch (const InterruptedError&) {
      loss.move_to(point_.weights);
      return progress;
    } catch (...) {
      loss.move_to(point_.weights);
      throw;
    }
    loss.move_to(point_.weights);
    if (!has_stepped) ++state_.steps;
    progress.stop = stop_after(outcome, point_, run_.network.precision(),
                               [&] { return log_.least_fall(parts_, point_.reported); });
    progress.converged = progress.stop == Stop::converged;
    progress.fraction = 1;
    report(point_.reported, progress);
    return progress;
  }

  /// Notes that the next `fit` is to go on after so many of this epoch's steps.
  void keep_place(std::size_t steps) {
    state_.place = trainer_.place();
    state_.place.steps = steps;
    state_.place.rows = rows_;
  }

  /// Gives the progress its time and its loss, which is the weighted sum of the parts' `losses`.
  void report(std::vector<double> losses, Progress& progress) const {
    progress.loss = 0;
    for (std::size_t part = 0; part < feeds_.size(); ++part)
      progress.loss += feeds_[part].weight * losses[part];
    if (has_terms()) progress.term_losses = std::move(losses);
    progress.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
  }

  [[nodiscard]] bool has_terms() const { return parts_.training[0].residuals != nullptr; }

  [[nodiscard]] std::string loss_name(std::size_t part) const {
    return has_terms() ? fmt::format("the loss of term {}", part + 1) : "the loss";
  }

  [[noreturn]] void diverge(const std::string& what, const Progress& progress) {
    log_.roll_back();
    const char* hint = has_terms() ? ", and for points at which a formula has no value" : "";
    if (!has_terms() && run_.network.flat().layer_shapes.back().steps > 1)
      hint = "; a step without a target needs the weight 0, and inputs of an ordinary size";
    fail<DivergedError>(
        "training stopped in epoch {}: {} became NaN or infinite; {}scale the data, or look for NaN in it{}",
        progress.epoch, what, is_minimizer(run_.options.optimizer) ? "" : "lower the rate, ", hint);
  }

  TrainingRun& run_;
  TrainerState& state_ = run_.state;
  const PlanKeeper& plans_;
  DeviceTrainer& trainer_ = *plans_.trainer();
  EpochLog& log_;
  std::span<Feed> feeds_;
  const LossParts& parts_;
  const FitOptions& fit_;
  Interrupt interrupt_ = run_.interrupt(fit_.interrupt);
  std::size_t rows_ = parts_.epoch_rows(run_.options.batch);
  std::size_t batch_ = std::min(run_.options.batch, rows_);
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::unique_ptr<FullBatch> whole_loss_;  ///< Only for a minimiser.
  Point point_;  ///< Where the minimiser stands. It is empty before its first epoch.
};

}  // namespace

Progress run_epochs(TrainingRun& run, const PlanKeeper& plans, EpochLog& log, std::span<Feed> feeds,
                    const LossParts& parts, const FitOptions& fit) {
  return FitLoop(run, plans, log, feeds, parts, fit).run();
}

}  // namespace flatnet
