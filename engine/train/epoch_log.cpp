#include "train/epoch_log.hpp"

#include <cmath>

#include "core/limits.hpp"

namespace flatnet {

void EpochLog::begin_fit(const LossParts& parts, Interrupt interrupt) {
  TrainerState& state = run_.state;
  // A loop of short calls may run for days, and must not fill the memory.
  if (std::exchange(has_fitted_, true) && std::ssize(state.history) >= 2 * limits::history)
    state.history.erase(state.history.begin(), state.history.end() - limits::history);
  const bool matters = run_.options.patience > 0 || state.place.steps > 0;
  const std::uint64_t now = matters ? parts.fingerprint() : 0;
  const std::uint64_t before = state.data_fingerprint;
  if (before != 0 && now != before) state.place = {};
  if (state.best_epoch > 0 && now != before) {
    // The best weights stay the best only until an epoch does better on the present validation rows.
    const std::vector<double> best = run_.scaled_weights();
    const Tensor weights =
        Tensor::from(best, {1, best.size()}).to(run_.network.precision()).to(plans_.device());
    const double loss = plans_.validate(parts, weights.matrix(), interrupt).loss;
    // An older checkpoint has no fingerprint. Its rows count as the same if they give the same loss.
    constexpr double rounding = 1e-4;
    if (before != 0 || !(std::abs(loss - state.best_loss) <= rounding * std::abs(loss))) {
      state.patience_start = state.epochs;
      state.best_loss = std::isfinite(loss) ? loss : std::numeric_limits<double>::max();
    }
  }
  state.data_fingerprint = now;
}

void EpochLog::end_fit(const LossParts& parts) {
  TrainerState& state = run_.state;
  if (state.place.steps > 0 && state.data_fingerprint == 0) state.data_fingerprint = parts.fingerprint();
}

const EpochPlace& EpochLog::begin_epoch() {
  current_ = {run_.state.steps, run_.state.epochs, run_.state.last_loss, std::exchange(run_.state.place, {})};
  plans_.trainer()->begin_epoch(current_.place);
  if (!plans_.trainer()->state().has_kept()) kept_ = current_;
  return current_.place;
}

void EpochLog::end_epoch() {
  plans_.trainer()->state().keep();
  kept_ = current_;
}

void EpochLog::roll_back() {
  plans_.trainer()->roll_back();
  run_.state.steps = kept_.steps;
  run_.state.epochs = kept_.epochs;
  run_.state.last_loss = kept_.last_loss;
  run_.state.place = kept_.place;
  std::erase_if(run_.state.history, [&](const EpochRecord& record) { return record.epoch > kept_.epochs; });
}

void EpochLog::add(const Progress& progress) {
  run_.state.history.push_back({++run_.state.epochs, progress.loss, progress.validation_loss,
                                progress.validation_accuracy, progress.term_losses});
}

void EpochLog::keep_if_best(Progress& progress) {
  if (run_.options.patience == 0) return;
  if (run_.state.best_epoch > 0 && progress.validation_loss >= run_.state.best_loss) return;
  run_.assign(run_.network, plans_.trainer()->state().weights());
  run_.state.best_epoch = progress.best_epoch = progress.epoch;
  run_.state.best_loss = progress.validation_loss;
}

bool EpochLog::out_of_patience() const {
  const TrainerState& state = run_.state;
  const std::size_t since = std::max(state.best_epoch, state.patience_start);
  return state.best_epoch > 0 && state.epochs > since && state.epochs - since >= run_.options.patience;
}

double EpochLog::least_fall(const LossParts& parts, const std::vector<double>& losses) const {
  double least = HUGE_VAL;
  for (std::size_t part = 0; part < losses.size(); ++part) {
    if (parts.training[part].weight == 0 || losses[part] == 0) continue;
    double highest = std::max(std::abs(first_losses_[part]), std::abs(losses[part]));
    for (const EpochRecord& record : run_.state.history) {
      if (record.term_losses.size() == losses.size()) highest = std::max(highest, record.term_losses[part]);
      if (record.term_losses.empty() && losses.size() == 1) highest = std::max(highest, record.loss);
    }
    least = std::min(least, highest / std::abs(losses[part]));
  }
  return least;
}

}  // namespace flatnet
