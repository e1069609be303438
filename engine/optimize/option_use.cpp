#include "optimize/option_use.hpp"

#include "core/fail.hpp"
#include "core/names.hpp"
#include "optimize/minimizer.hpp"

namespace flatnet {
namespace {

/// Calls `visit(name, field, reason)` for each field that can have no effect, whatever the data.
template <class Visit>
void for_each_idle_option(const TrainOptions& options, const Visit& visit) {
  using Self = TrainOptions;
  const std::string_view optimizer = names::of(names::optimizers, options.optimizer.index());
  const bool minimizes = is_minimizer(options.optimizer);
  const std::string own_steps =
      fmt::format("{} chooses its own steps{}", optimizer, minimizes ? ", on all the rows" : "");
  if (minimizes && options.batch != full_batch) visit("batch", &Self::batch, own_steps);
  if (minimizes) visit("shuffle", &Self::shuffle, own_steps);
  if (!uses_seed(options))
    visit("seed", &Self::seed, own_steps + ", and the starting weights have a seed of their own");
  if (!follows_rate(options.optimizer)) {
    visit("rate_decay", &Self::rate_decay, own_steps);
    visit("warmup_steps", &Self::warmup_steps, own_steps);
    visit("clip_norm", &Self::clip_norm, own_steps);
  }
  if (std::holds_alternative<Manhattan>(options.optimizer))
    visit("clip_norm", &Self::clip_norm, "manhattan goes by the gradient's signs alone");
  if (options.rate_decay != RateDecay::step) {
    visit("decay_epochs", &Self::decay_epochs, "it needs `rate_decay` step");
    visit("decay_factor", &Self::decay_factor, "it needs `rate_decay` step");
  }
  if (options.loss != Loss::huber) visit("huber_delta", &Self::huber_delta, "it needs `loss` huber");
  if (!options.ranks) visit("sharding", &Self::sharding, "it needs `ranks`");
}

void refuse_data_set_options(const TrainOptions& options, std::string_view reason) {
  refuse_if(!options.class_weights.empty(), "class_weights", reason);
  refuse_if(options.patience > 0, "patience", reason);
  refuse_if(options.validation_share > 0, "validation_share", reason);
}

}  // namespace

void refuse_if(bool is_given, std::string_view name, std::string_view reason) {
  if (is_given) fail<UsageError>("`{}` would have no effect: {}", name, reason);
}

bool follows_rate(const Optimizer& optimizer) {
  return !is_minimizer(optimizer) && !std::holds_alternative<Rprop>(optimizer) &&
         !std::holds_alternative<IRprop>(optimizer);
}

bool uses_seed(const TrainOptions& options) {
  return !is_minimizer(options.optimizer) || options.validation_share > 0;
}

void check_options_apply(const TrainOptions& options) {
  const TrainOptions defaults;
  for_each_idle_option(options, [&](const char* name, auto field, std::string_view reason) {
    refuse_if(options.*field != defaults.*field, name, reason);
  });
}

void reset_idle_options(TrainOptions& options) {
  const TrainOptions defaults;
  for_each_idle_option(options, [&](const char* /*name*/, auto field, std::string_view /*reason*/) {
    options.*field = defaults.*field;
  });
}

void check_options_suit_terms(const TrainOptions& options, bool loss_was_given) {
  refuse_if(!options.class_weights.empty(), "class_weights", "it is for a data set, not for terms");
  refuse_if(loss_was_given && options.loss != Loss::mean_squared,
            options.loss == Loss::formula ? "loss_formula" : "loss",
            "terms are mean squares, or means if they are not squared");
}

void check_options_suit_step(const TrainOptions& options, const StepOptions& step, bool has_fitted) {
  refuse_if(options.rate_decay != RateDecay::constant, "rate_decay",
            "`step` counts no epochs; give it a `rate_share` instead");
  refuse_if(step.rate_share != 1 && !follows_rate(options.optimizer), "rate_share",
            "the RPROPs choose their own steps");
  if (has_fitted) return;
  const char* const own_loss = "it is for `fit`, and `step` follows a loss of your own";
  refuse_data_set_options(options, own_loss);
  refuse_if(options.loss != Loss::automatic && options.loss != Loss::mean_squared,
            options.loss == Loss::formula ? "loss_formula" : "loss", own_loss);
}

}  // namespace flatnet
