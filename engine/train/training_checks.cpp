#include "train/training_checks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/names.hpp"
#include "dataset/row_weights.hpp"
#include "expr/activation.hpp"
#include "layers/losses.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "network/row_formulas.hpp"
#include "optimize/minimizer.hpp"
#include "optimize/option_use.hpp"
#include "train/unknowns.hpp"

namespace flatnet {

void check_options(const Network& network, const TrainOptions& options) {
  resolve_loss(network.flat(), options.loss);
  if ((options.loss == Loss::formula) == options.loss_formula.empty())
    fail("a loss formula goes with Loss::formula or Loss::automatic, and Loss::formula needs one");
  if (options.loss == Loss::formula) compile_loss(options.loss_formula);
  if (options.batch == 0) fail("the batch is 0 rows; it must be at least 1");
  if (!std::isfinite(options.huber_delta) || options.huber_delta <= 0)
    fail("Huber's delta is {}; it must be above 0", options.huber_delta);
  if (!std::isfinite(options.clip_norm) || options.clip_norm < 0)
    fail("the gradient's clipping norm is {}; it must be above 0, or 0 for none", options.clip_norm);
  if (std::isnan(options.validation_share) || options.validation_share < 0 || options.validation_share >= 1)
    fail("the validation share is {}; it must be at least 0 and below 1", options.validation_share);
  check_class_weights(options.class_weights, OutputSteps(network).width);
  if (options.decay_epochs == 0 || !std::isfinite(options.decay_factor) || options.decay_factor <= 0)
    fail("the rate is multiplied by {} every {} epochs; both must be above 0", options.decay_factor,
         options.decay_epochs);
  check_options_apply(options);
  check_unknowns(options.unknowns);
  check_unknowns_do_not_decay(options.optimizer, options.unknowns);
  if (trainable_weights(network.flat(), options.unknowns.size()).empty())
    fail("the network has no weights to train");
  if (!is_minimizer(options.optimizer)) return;
  const auto trains_lookup = [](const Layer& layer) {
    return type_of(layer.kind).is_lookup && is_trained(layer);
  };
  if (std::holds_alternative<LevenbergMarquardt>(options.optimizer) &&
      std::ranges::any_of(network.flat().layers, trains_lookup))
    fail("Levenberg-Marquardt cannot train a hash grid or an embedding; freeze it, or use BFGS or L-BFGS");
  if (has_dropout(network.flat()))
    fail("L-BFGS, BFGS and Levenberg-Marquardt need a loss that stays the same, so no dropout");
}

void check_state(const TrainerState& state, std::size_t weights, std::size_t unknowns) {
  weights += unknowns;
  const auto is_scale = [](double scale) { return std::isnormal(scale) && scale > 0; };
  if (!state.unknown_scales.empty() &&
      (state.unknown_scales.size() != unknowns || !std::ranges::all_of(state.unknown_scales, is_scale)))
    fail("the trainer's state must have a scale above 0 for each of its {} unknowns", unknowns);
  if (state.threads > limits::threads)
    fail("the trainer's state is for {} threads; the limit is {}", state.threads, limits::threads);
  if (!state.moments.empty() && state.moments.size() != 2 * weights)
    fail("the trainer's state has {} moments, but the network needs {}", state.moments.size(), 2 * weights);
  for (const std::size_t size : {state.latest_weights.size(), state.gradient.size()}) {
    if (size != 0 && size != weights)
      fail("the trainer's state has {} weights, but the network needs {}", size, weights);
  }
}

void check_ranks_agree(const char* operation, const TrainingRun& run, const FitOptions& fit,
                       std::span<const Term> terms) {
  const Network& network = run.network;
  const TrainOptions& options = run.options;
  if (!options.ranks) return;
  std::string formulas = fmt::format("{}", fmt::join(network.labels().inputs, " "));
  if (terms.empty()) formulas.clear();
  for (const std::span<const Term> list : {terms, std::span(fit.validation_terms)}) {
    for (const Term& term : list) {
      formulas += fmt::format("\n{} {} {} {}", term.weight, term.squared, fmt::join(term.residuals, ";"),
                              term.points.box.points);
      for (const auto& [name, low, high] : term.points.box.sides)
        formulas += fmt::format(" {} {} {}", name, low, high);
    }
  }
  for (const auto& unknown : options.unknowns) formulas += " " + unknown.first;
  std::string settings = fmt::format("{} {} {} {} {} {}", options.optimizer.index(), options.clip_norm,
                                     static_cast<int>(options.rate_decay), options.warmup_steps,
                                     options.decay_epochs, options.decay_factor);
  Optimizer optimizer = options.optimizer;
  names::for_each_setting(optimizer,
                          [&](const char* /*name*/, auto value) { settings += fmt::format(" {}", value); });
  std::string layers =
      fmt::format("{} {}", to_string(network.precision()), fmt::join(network.flat().weight_index, " "));
  for (const Layer& layer : network.flat().layers) {
    layers += fmt::format(
        " {} {} {}", to_string(layer.kind), layer.frozen,
        has_activation(layer.kind) ? expr::describe(layer.activation) : expr::describe(layer.formula));
  }
  const std::map<std::string, std::string> own{
      {"networks", layers},
      {"numbers of members", std::to_string(run.members)},
      {"batches",
       fmt::format("{} {} {}", options.batch, options.shuffle, options.sharding == Sharding::in_turn)},
      {"seeds", std::to_string(options.seed)},
      {"optimisers", settings},
      {"terms", formulas},
      {"losses", fmt::format("{} {} {} {}", static_cast<int>(options.loss), options.huber_delta,
                             options.loss_formula, fmt::join(options.class_weights, " "))},
      {"validation",
       fmt::format("{} {} {}", options.validation_share, options.patience, fit.validation.inputs.defined())},
      {"epochs", fmt::format("{} {} {} {} {}", fit.epochs, run.state.epochs, run.state.steps,
                             run.state.place.steps, run.state.best_epoch)},
      {"interrupt flags", fmt::format("{}", fit.interrupt != nullptr)}};
  std::string first;
  for (const auto& entry : own) first += entry.second + '\0';
  options.ranks->broadcast(first);
  std::size_t at = 0;
  for (const auto& [what, text] : own) {
    if (first.compare(at, text.size() + 1, text + '\0') != 0)
      fail("{}: ranks 0 and {} differ in their {}", operation, options.ranks->rank(), what);
    at += text.size() + 1;
  }
}

void check_ranks_start_alike(Ranks& ranks, std::span<const double> weights) {
  const std::string own(reinterpret_cast<const char*>(weights.data()), weights.size_bytes());
  std::string first = own;
  ranks.broadcast(first);
  if (first != own)
    fail("step: ranks 0 and {} start from different weights; build them with one seed", ranks.rank());
}

}  // namespace flatnet
