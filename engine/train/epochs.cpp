#include <cmath>
#include <numbers>
#include <utility>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/random.hpp"
#include "train/fingerprint.hpp"
#include "train/training_loop.hpp"

namespace flatnet {

Progress TrainingLoop::run_epochs(const LossParts& parts, const FitOptions& fit) {
  started_ = std::chrono::steady_clock::now();
  if (std::exchange(has_run_epochs_, true)) forget_old_history();
  const std::size_t end = state_.epochs + std::min(fit.epochs, Range::to_end - state_.epochs);
  // Stretching the old curve would leave a loop of short calls with a rate of nearly 0.
  if (end > state_.planned_epochs || state_.decay_start > state_.epochs) state_.decay_start = state_.epochs;
  state_.planned_epochs = end;
  const Interrupt interrupt(fit.interrupt, options_.ranks.get());
  Progress progress{state_.epochs, state_.planned_epochs, 1, unmeasured};
  try {
    meet_rows(parts, interrupt);
  } catch (const InterruptedError&) {
    progress = {.epoch = state_.epochs + 1, .epochs = end, .loss = unmeasured, .stop = Stop::interrupted};
  }
  progress.best_epoch = state_.best_epoch;
  std::optional<FullBatch> whole_loss;
  if (is_minimizer(options_.optimizer))
    whole_loss.emplace(*on_device_, feeds_, options_.ranks.get(), interrupt);
  Point point;
  while (progress.stop == Stop::running && state_.epochs < state_.planned_epochs && !out_of_patience()) {
    progress = next_epoch(parts, fit, whole_loss ? &*whole_loss : nullptr, point);
    if (progress.fraction < 1) break;
    state_.history.push_back({++state_.epochs, progress.loss, progress.validation_loss,
                              progress.validation_accuracy, progress.term_losses});
    if (on_any_rank(!fit.on_epoch(progress)) && progress.stop == Stop::running)
      progress.stop = Stop::callback;
  }
  if (progress.stop == Stop::running) progress.stop = out_of_patience() ? Stop::patience : Stop::epochs;
  if (state_.place.steps > 0 && state_.data_fingerprint == 0) state_.data_fingerprint = fingerprint(parts);
  return progress;
}

// A loop of short calls may run for days, and must not fill the memory.
void TrainingLoop::forget_old_history() {
  if (std::ssize(state_.history) < 2 * limits::history) return;
  state_.history.erase(state_.history.begin(), state_.history.end() - limits::history);
}

void TrainingLoop::meet_rows(const LossParts& parts, Interrupt interrupt) {
  const bool matters = options_.patience > 0 || state_.place.steps > 0;
  const std::uint64_t now = matters ? fingerprint(parts) : 0;
  const std::uint64_t before = state_.data_fingerprint;
  if (before != 0 && now != before) state_.place = {};
  if (state_.best_epoch > 0 && now != before) {
    // The best weights stay the best only until an epoch does better on the present validation rows.
    const std::vector<double>& best = network_.flat().weights;
    const Tensor weights = Tensor::from(best, {1, best.size()}).to(network_.precision()).to(device());
    const double loss = validator_->measure(weights.matrix(), parts.validation_shard, interrupt).loss;
    // An older checkpoint has no fingerprint, so there the loss tells whether the rows are the same.
    constexpr double rounding = 1e-4;
    if (before != 0 || !(std::abs(loss - state_.best_loss) <= rounding * std::abs(loss))) {
      state_.patience_start = state_.epochs;
      state_.best_loss = std::isfinite(loss) ? loss : std::numeric_limits<double>::max();
    }
  }
  state_.data_fingerprint = now;
}

Progress TrainingLoop::next_epoch(const LossParts& parts, const FitOptions& fit, FullBatch* whole_loss,
                                  Point& point) {
  const std::size_t terms = parts.training[0].residuals ? feeds_.size() : 0;
  if (state_.place.rows != longest_feed() || state_.place.term_sums.size() != terms) state_.place = {};
  const Bookmark before{state_.steps, state_.epochs, state_.last_loss, std::exchange(state_.place, {})};
  on_device_->begin_epoch(before.place);
  if (!on_device_->state().has_kept()) kept_ = before;
  Progress progress = whole_loss != nullptr ? improve_once(*whole_loss, point, before.place.steps > 0)
                                            : run_epoch(fit, before.place.steps);
  if (!on_device_->state().weights_are_finite()) diverge("a weight", progress);
  // A minimiser that is interrupted has done nothing, so it stays where it was.
  if (whole_loss != nullptr && progress.stop == Stop::interrupted) state_.place = before.place;
  if (progress.fraction == 1 && parts.validation.inputs.defined()) {
    try {
      validate(progress, parts.validation_shard, Interrupt(fit.interrupt, options_.ranks.get()));
    } catch (const InterruptedError&) {
      // The next call has no step of this epoch left to take, and validates again.
      const std::size_t steps =
          whole_loss != nullptr ? 1 : feeds_[0].steps_in_pass(std::min(options_.batch, longest_feed()));
      keep_place(steps);
      progress.fraction = static_cast<double>(steps) / static_cast<double>(steps + 1);
      progress.stop = Stop::interrupted;
      progress.converged = false;
    }
  }
  on_device_->state().keep();
  kept_ = before;
  return progress;
}

void TrainingLoop::keep_place(std::size_t steps) {
  state_.place = on_device_->place();
  state_.place.steps = steps;
  state_.place.rows = longest_feed();
}

std::uint32_t TrainingLoop::dropout_key(std::size_t ahead) const {
  return static_cast<std::uint32_t>(
      random::key(options_.seed, random::Stream::dropout, state_.steps + ahead));
}

double TrainingLoop::warmth(std::size_t ahead) const {
  return std::min(1.0, static_cast<double>(state_.steps + ahead + 1) /
                           static_cast<double>(std::max<std::size_t>(1, options_.warmup_steps)));
}

double TrainingLoop::rate_share(std::size_t step, std::size_t of_steps, std::size_t ahead) const {
  const auto real = [](auto count) { return static_cast<double>(count); };
  switch (options_.rate_decay) {
    case RateDecay::constant: return warmth(ahead);
    case RateDecay::step:
      return warmth(ahead) * std::pow(options_.decay_factor, real(state_.epochs / options_.decay_epochs));
    case RateDecay::cosine: break;
  }
  const double done = (real(state_.epochs - state_.decay_start) + real(step + ahead) / real(of_steps)) /
                      real(state_.planned_epochs - state_.decay_start);
  return warmth(ahead) * (1 + std::cos(std::numbers::pi * done)) / 2;
}

std::size_t TrainingLoop::longest_feed() const {
  return std::ranges::max_element(feeds_, {}, [](const Feed& feed) { return feed.batches.rows(); })
      ->batches.rows();
}

void TrainingLoop::report(std::vector<double> losses, Progress& progress) const {
  progress.loss = 0;
  for (std::size_t part = 0; part < feeds_.size(); ++part)
    progress.loss += feeds_[part].weight * losses[part];
  if (on_device_->compiled().plan().goal.formulas()) progress.term_losses = std::move(losses);
  progress.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
}

double TrainingLoop::take_losses(std::size_t step, const Progress& progress, std::vector<double>& reported) {
  double loss = 0;
  reported.resize(feeds_.size());
  for (std::size_t part = 0; part < feeds_.size(); ++part) {
    const LossSums sums = on_device_->take_losses(part);
    if (!std::isfinite(sums.trained)) diverge(loss_name(part), progress);
    loss += feeds_[part].weight * sums.trained /
            on_device_->loss_terms(feeds_[part].rows_of(step, options_.batch).count);
    reported[part] = sums.reported;
  }
  return loss;
}

bool TrainingLoop::accumulate(std::size_t step, Interrupt interrupt) {
  for (std::size_t part = 0; part < feeds_.size(); ++part)
    on_device_->begin_step(part, feeds_[part].batches.own(feeds_[part].rows_of(step, options_.batch)).count);
  for (std::size_t part = 0; part < feeds_.size(); ++part) {
    if (!on_device_->accumulate(part, feeds_[part], feeds_[part].rows_of(step, options_.batch), dropout_key(),
                                interrupt))
      break;
  }
  if (!interrupt.is_set_anywhere()) return true;
  on_device_->abandon_step();
  return false;
}

void TrainingLoop::take_steps(Range some, std::size_t of_steps) {
  std::vector<std::int64_t> keys;
  std::vector<double> scalars;
  for (std::size_t ahead = 0; ahead < some.count; ++ahead) {
    keys.push_back(dropout_key(ahead));
    std::ranges::copy(rule_.scalars(state_.steps + ahead + 1, rate_share(some.start, of_steps, ahead), false),
                      std::back_inserter(scalars));
  }
  on_device_->take_steps(feeds_[0].batches, feeds_[0].rows_of(some.start, options_.batch), keys, scalars);
  state_.steps += some.count;
}

/// Ends early, with a fraction below 1, if a callback says so or it is interrupted.
Progress TrainingLoop::run_epoch(const FitOptions& fit, std::size_t first_step) {
  const std::size_t rows = longest_feed();
  const std::size_t batch = std::min(options_.batch, rows);
  const std::size_t steps = ceil_div(rows, batch);
  if (first_step > steps) fail("the trainer's state is at step {} of an epoch of {}", first_step + 1, steps);
  std::uint64_t order = random::key(options_.seed, random::Stream::order, state_.epochs);
  for (Feed& feed : feeds_) {
    feed.batches.arrange(
        batch, options_.shuffle && batch < feed.batches.rows() ? std::optional(order) : std::nullopt);
    order = random::key(order, random::Stream::order, 0);
  }
  Progress progress{state_.epochs + 1, state_.planned_epochs};
  progress.best_epoch = state_.best_epoch;
  std::vector<double> reported;
  const auto measure = [&](std::size_t steps_done) {
    progress.fraction = static_cast<double>(steps_done) / static_cast<double>(steps);
    take_losses(steps_done, progress, reported);
    for (std::size_t part = 0; part < feeds_.size(); ++part)
      reported[part] /= on_device_->loss_terms(feeds_[part].rows_in(steps_done, batch));
    report(reported, progress);
  };
  const std::size_t between_checks = on_device_->steps_between_checks(batch);
  // Ranks must exchange a message to learn of an interrupt, which would slow short steps down.
  const std::size_t between_looks = options_.ranks ? std::clamp<std::size_t>(between_checks / 64, 1, 16) : 1;
  if (first_step == steps) measure(steps);
  std::size_t next_check = round_up(first_step + 1, between_checks);
  for (std::size_t step = first_step; step < steps; ++step) {
    const Range own = feeds_[0].rows_of(step, batch);
    const Interrupt interrupt((step - first_step) % between_looks == 0 ? fit.interrupt : nullptr,
                              options_.ranks.get());
    const std::size_t together = std::min({on_device_->steps_in_launch(feeds_[0].batches, own.count),
                                           next_check - step, (rows - own.start) / own.count});
    if (together > 0 ? interrupt.is_set_anywhere() : !accumulate(step, interrupt)) {
      keep_place(step);
      measure(step);
      progress.stop = Stop::interrupted;
      break;
    }
    if (together > 0) {
      take_steps({step, together}, steps);
      step += together - 1;
    } else {
      const double loss = rule_.needs_loss() ? take_losses(step, progress, reported) : state_.last_loss;
      on_device_->update(rule_,
                         rule_.scalars(state_.steps + 1, rate_share(step, steps), loss > state_.last_loss));
      ++state_.steps;
      state_.last_loss = loss;
    }

    const bool last = step + 1 == steps;
    if (!last && step + 1 < next_check) continue;
    next_check += between_checks;
    measure(step + 1);
    if (!last && on_any_rank(!fit.on_progress(progress))) {
      progress.stop = Stop::callback;
      break;
    }
  }
  return progress;
}

/// The epoch of an optimiser that sees the whole loss. `point` is empty at the first of a call. If the epoch
/// `has_stepped` before an interrupt, only its loss is measured.
Progress TrainingLoop::improve_once(FullBatch& loss, Point& point, bool has_stepped) {
  Progress progress{state_.epochs + 1, state_.planned_epochs, 0, unmeasured};
  progress.best_epoch = state_.best_epoch;
  progress.stop = Stop::interrupted;
  try {
    if (point.weights.empty()) point = loss.first_point();
  } catch (const InterruptedError&) {
    return progress;
  }
  for (std::size_t part = 0; part < feeds_.size(); ++part) {
    if (!std::isfinite(point.loss) && !std::isfinite(point.reported[part]))
      diverge(loss_name(part), progress);
  }
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (!is_finite(point.loss) || !std::ranges::all_of(point.gradient, is_finite))
    diverge("the gradient", progress);
  if (first_losses_.size() != feeds_.size()) first_losses_ = point.reported;
  Outcome outcome = Outcome::moved;
  try {
    if (!has_stepped) outcome = improve(options_.optimizer, loss, point, state_.curvature);
  } catch (const InterruptedError&) {
    loss.move_to(point.weights);
    return progress;
  } catch (...) {
    loss.move_to(point.weights);
    throw;
  }
  loss.move_to(point.weights);
  if (!has_stepped) ++state_.steps;
  progress.converged =
      outcome == Outcome::flat ||
      (outcome == Outcome::no_step && is_minimum(point, least_fall(point), network_.precision()));
  progress.stop = outcome == Outcome::moved ? Stop::running : Stop::stalled;
  if (progress.converged) progress.stop = Stop::converged;
  progress.fraction = 1;
  report(point.reported, progress);
  return progress;
}

double TrainingLoop::least_fall(const Point& point) const {
  double least = HUGE_VAL;
  for (std::size_t part = 0; part < feeds_.size(); ++part) {
    if (feeds_[part].weight == 0 || point.reported[part] == 0) continue;
    double highest = std::max(std::abs(first_losses_[part]), std::abs(point.reported[part]));
    for (const EpochRecord& record : state_.history) {
      if (record.term_losses.size() == feeds_.size()) highest = std::max(highest, record.term_losses[part]);
      if (record.term_losses.empty() && feeds_.size() == 1) highest = std::max(highest, record.loss);
    }
    least = std::min(least, highest / std::abs(point.reported[part]));
  }
  return least;
}

void TrainingLoop::validate(Progress& progress, const Shard& shard, Interrupt interrupt) {
  const Validator::Result result =
      validator_->measure(on_device_->state().device_weights(), shard, interrupt);
  if (!std::isfinite(result.loss)) diverge("the validation loss", progress);
  progress.validation_loss = result.loss;
  progress.validation_accuracy = result.accuracy;
  if (options_.patience == 0 || (state_.best_epoch > 0 && result.loss >= state_.best_loss)) return;
  assign(network_, on_device_->state().weights());
  state_.best_epoch = progress.best_epoch = progress.epoch;
  state_.best_loss = result.loss;
}

bool TrainingLoop::out_of_patience() const {
  const std::size_t since = std::max(state_.best_epoch, state_.patience_start);
  return state_.best_epoch > 0 && state_.epochs > since && state_.epochs - since >= options_.patience;
}

std::string TrainingLoop::loss_name(std::size_t part) const {
  return on_device_->compiled().plan().goal.formulas() ? fmt::format("the loss of term {}", part + 1)
                                                       : "the loss";
}

void TrainingLoop::diverge(const std::string& what, const Progress& progress) {
  on_device_->roll_back();
  state_.steps = kept_.steps;
  state_.epochs = kept_.epochs;
  state_.last_loss = kept_.last_loss;
  state_.place = kept_.place;
  std::erase_if(state_.history, [&](const EpochRecord& record) { return record.epoch > state_.epochs; });
  fail<DivergedError>(
      "training stopped in epoch {}: {} became NaN or infinite; {}scale the data, or look for NaN in it{}",
      progress.epoch, what, is_minimizer(options_.optimizer) ? "" : "lower the rate, ",
      on_device_->compiled().plan().goal.formulas() ? ", and for points at which a formula has no value"
                                                    : "");
}

}  // namespace flatnet
