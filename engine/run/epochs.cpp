#include <cmath>
#include <numbers>

#include "core/fail.hpp"
#include "core/random.hpp"
#include "run/training_loop.hpp"

namespace flatnet {

Progress TrainingLoop::run_epochs(const LossParts& parts, const FitOptions& fit) {
  started_ = std::chrono::steady_clock::now();
  const std::size_t end = state_.epochs + std::min(fit.epochs, Range::to_end - state_.epochs);
  // Stretching the old curve would leave a loop of short calls with a rate of nearly 0.
  if (end > state_.planned_epochs || state_.decay_start > state_.epochs) state_.decay_start = state_.epochs;
  state_.planned_epochs = end;
  Progress progress{state_.epochs, state_.planned_epochs, 1, unmeasured};
  progress.best_epoch = state_.best_epoch;
  std::optional<FullBatch> whole_loss;
  if (is_minimizer(options_.optimizer))
    whole_loss.emplace(*on_device_, feeds_, options_.ranks.get(), fit.interrupt);
  Point point;
  const std::size_t terms = parts.training[0].residuals ? feeds_.size() : 0;
  while (state_.epochs < state_.planned_epochs && !out_of_patience() && !progress.converged) {
    if (state_.place.rows != longest_feed() || state_.place.term_sums.size() != terms) state_.place = {};
    const Bookmark before{state_.steps, state_.epochs, state_.last_loss, state_.place};
    const bool copied = on_device_->begin_epoch(before.place);
    state_.place = {};
    if (!on_device_->state().has_kept()) kept_ = before;
    progress = whole_loss ? improve_once(*whole_loss, point) : run_epoch(fit, before.place.steps);
    if (!on_device_->state().weights_are_finite()) diverge("a weight", progress);
    if (progress.fraction == 1 && parts.validation.inputs.defined())
      validate(progress, parts.validation_shard);
    if (copied) {
      on_device_->state().keep();
      kept_ = before;
    }
    if (progress.fraction < 1) break;
    state_.history.push_back({++state_.epochs, progress.loss, progress.validation_loss,
                              progress.validation_accuracy, progress.term_losses});
    if (on_any_rank(!fit.on_epoch(progress))) break;
  }
  return progress;
}

std::uint32_t TrainingLoop::dropout_key(std::size_t ahead) const {
  return static_cast<std::uint32_t>(
      random::key(options_.seed, random::Stream::dropout, state_.steps + ahead));
}

double TrainingLoop::rate_share(std::size_t step, std::size_t of_steps, std::size_t ahead) const {
  const auto real = [](auto count) { return static_cast<double>(count); };
  const double warmth =
      std::min(1.0, real(state_.steps + ahead + 1) / real(std::max<std::size_t>(1, options_.warmup_steps)));
  switch (options_.rate_decay) {
    case RateDecay::constant: return warmth;
    case RateDecay::step:
      return warmth * std::pow(options_.decay_factor, real(state_.epochs / options_.decay_epochs));
    case RateDecay::cosine: break;
  }
  const double done = (real(state_.epochs - state_.decay_start) + real(step + ahead) / real(of_steps)) /
                      real(state_.planned_epochs - state_.decay_start);
  return warmth * (1 + std::cos(std::numbers::pi * done)) / 2;
}

std::size_t TrainingLoop::longest_feed() const {
  return std::ranges::max_element(feeds_, {}, [](const Feed& feed) { return feed.batches.rows(); })
      ->batches.rows();
}

void TrainingLoop::report(std::vector<double> losses, Progress& progress) const {
  progress.loss = 0;
  for (std::size_t part = 0; part < feeds_.size(); ++part)
    progress.loss += feeds_[part].weight * losses[part];
  if (on_device_->compiled().plan().goal.formulas) progress.term_losses = std::move(losses);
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

bool TrainingLoop::accumulate(std::size_t step, const std::atomic<bool>* abandon) {
  for (std::size_t part = 0; part < feeds_.size(); ++part) {
    if (!on_device_->accumulate(part, feeds_[part], feeds_[part].rows_of(step, options_.batch), dropout_key(),
                                abandon))
      return false;
  }
  return true;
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
  if (first_step >= steps) fail("the trainer's state is at step {} of an epoch of {}", first_step + 1, steps);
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
  std::size_t next_check = round_up(first_step + 1, between_checks);
  for (std::size_t step = first_step; step < steps; ++step) {
    const Range own = feeds_[0].rows_of(step, batch);
    // The first step may be a full batch, and a long one. It can be dropped halfway, as no loss is held yet.
    const std::atomic<bool>* const abandon = step == 0 ? fit.interrupt : nullptr;
    bool stops = fit.interrupt != nullptr && on_any_rank(*fit.interrupt);
    const std::size_t together = std::min({on_device_->steps_in_launch(feeds_[0].batches, own.count),
                                           next_check - step, (rows - own.start) / own.count});
    if (!stops && together == 0) stops = !accumulate(step, abandon);
    if (abandon != nullptr ? on_any_rank(stops) : stops) {
      if (step == 0) on_device_->discard_step();
      state_.place = on_device_->place();
      state_.place.steps = step;
      state_.place.rows = rows;
      measure(step);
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
    if (!last && on_any_rank(!fit.on_progress(progress))) break;
  }
  return progress;
}

/// The epoch of an optimiser that sees the whole loss. `point` is empty at the first of a call.
Progress TrainingLoop::improve_once(FullBatch& loss, Point& point) {
  Progress progress{state_.epochs + 1, state_.planned_epochs, 0, unmeasured};
  progress.best_epoch = state_.best_epoch;
  try {
    if (point.weights.empty()) point = loss.first_point();
  } catch (const FullBatch::Interrupted&) {
    return progress;
  }
  for (std::size_t part = 0; part < feeds_.size(); ++part) {
    if (!std::isfinite(point.loss) && !std::isfinite(point.reported[part]))
      diverge(loss_name(part), progress);
  }
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (!is_finite(point.loss) || !std::ranges::all_of(point.gradient, is_finite))
    diverge("the gradient", progress);
  try {
    progress.converged = !improve(options_.optimizer, loss, point, state_.curvature);
  } catch (const FullBatch::Interrupted&) {
    loss.move_to(point.weights);
    return progress;
  } catch (...) {
    loss.move_to(point.weights);
    throw;
  }
  loss.move_to(point.weights);
  ++state_.steps;
  progress.fraction = 1;
  report(point.reported, progress);
  return progress;
}

void TrainingLoop::validate(Progress& progress, const Shard& shard) {
  const Validator::Result result = validator_->measure(on_device_->state().device_weights(), shard);
  if (!std::isfinite(result.loss)) diverge("the validation loss", progress);
  progress.validation_loss = result.loss;
  progress.validation_accuracy = result.accuracy;
  if (options_.patience == 0 || (state_.best_epoch > 0 && result.loss >= state_.best_loss)) return;
  assign(network_, on_device_->state().weights());
  state_.best_epoch = progress.best_epoch = progress.epoch;
  state_.best_loss = result.loss;
}

bool TrainingLoop::out_of_patience() const {
  return state_.best_epoch > 0 && state_.epochs > state_.best_epoch &&
         state_.epochs - state_.best_epoch >= options_.patience;
}

std::string TrainingLoop::loss_name(std::size_t part) const {
  return on_device_->compiled().plan().goal.formulas ? fmt::format("the loss of term {}", part + 1)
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
      on_device_->compiled().plan().goal.formulas ? ", and for points at which a formula has no value" : "");
}

}  // namespace flatnet
