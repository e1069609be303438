#include "table/model/train_settings.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "core/names.hpp"
#include "dataset/steps.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "optimize/minimizer.hpp"
#include "optimize/option_use.hpp"
#include "optimize/update_rule.hpp"
#include "table/model/lists.hpp"

namespace flatnet::table {
namespace {

/// Returns the named optimiser. A setting comes from the caller, or else from the recipe, or else from the
/// rules below.
Optimizer optimizer_from(std::string_view name, const RunSettings& options, const Network& network,
                         const std::optional<Recipe>& recipe) {
  Optimizer optimizer = names::optimizer(name);
  auto unused = options.optimizer_settings;
  if (recipe) unused.insert({{"rate", recipe->rate}, {"decay", recipe->decay}, {"beta2", 0.95}});
  // A grid's entries start tiny and get tiny gradients. These are tiny-cuda-nn's settings for it.
  if (name.starts_with("adam") && options.from.empty() &&
      std::ranges::count(network.flat().layers, LayerKind::hash_grid, &Layer::kind) > 0)
    unused.insert({{"rate", 0.01}, {"beta2", 0.99}, {"epsilon", 1e-15}});
  // Each of a small network's few weights has further to go.
  if (name.starts_with("adam") && options.from.empty() && network.flat().weights.size() < 10000)
    unused.emplace("rate", 0.01);
  names::for_each_setting(optimizer, [&]<class T>(const char* key, T& value) {
    if (const auto given = unused.extract(key)) value = static_cast<T>(given.mapped());
  });
  if (!unused.empty()) fail<UsageError>("the optimiser {} has no {}", name, unused.begin()->first);
  try {
    const UpdateRule checked(optimizer);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  return optimizer;
}

/// Chooses the options that tables and terms have in common: the optimiser, the rate decay and the batch
/// size.
TrainOptions step_options(std::string_view usual_optimizer, const RunSettings& options,
                          const Network& network, std::size_t rows,
                          const std::optional<Recipe>& recipe = {}) {
  TrainOptions chosen = options.training;
  const std::string_view name =
      options.given.optimizer_kind ? names::of(names::optimizers, chosen.optimizer.index()) : usual_optimizer;
  chosen.optimizer = optimizer_from(name, options, network, recipe);
  if (!options.given.rate_decay && follows_rate(chosen.optimizer)) chosen.rate_decay = RateDecay::cosine;
  chosen.validation_share = options.held_share();
  // The seed has made the starting weights, so it must not be refused as having no effect.
  if (!uses_seed(chosen)) chosen.seed = TrainOptions().seed;
  // The rules that see only the gradient's sign are misled by a mini-batch's noise.
  const bool by_sign = name.ends_with("prop+") || name == "manhattan";
  const std::size_t usual_batch = recipe ? Recipe::batch(rows) : rows < 8192 ? 32 : 128;
  if (!options.given.batch)
    chosen.batch = by_sign || is_minimizer(chosen.optimizer) ? full_batch : usual_batch;
  // A `Trainer` would let its default batch size pass as not given, but here it is known that the caller gave
  // it.
  if (is_minimizer(chosen.optimizer) && chosen.batch != full_batch)
    fail<UsageError>("`batch` would have no effect: {} chooses its own steps, on all the rows", name);
  check_options_apply(chosen);
  return chosen;
}

/// Returns class weights with which every class has the same total weight.
std::vector<double> balanced_weights(const TrainRows& data) {
  std::vector<double> weights = data.target_means;
  if (weights.size() == 1) weights = {1 - weights[0], weights[0]};
  for (double& weight : weights) weight = weight > 0 ? 1 / weight / static_cast<double>(weights.size()) : 1;
  return weights;
}

std::vector<double> class_weights(const RunSettings& options, const Network& network, Loss loss,
                                  const TrainRows& data, std::vector<std::string> classes) {
  if (options.class_weights.empty()) return options.training.class_weights;
  if (classes.empty()) classes = network.labels().classes;
  if (classes.empty()) {
    const Ending ending = ending_of(seen_by_loss(network.flat(), loss));
    if (ending == Ending::linear || ending == Ending::other ||
        (ending == Ending::sigmoid && OutputSteps(network).width > 1))
      fail<UsageError>("`class_weights` needs targets that are classes; `task` classify makes them so");
    classes = numbered_classes(std::max<std::size_t>(2, OutputSteps(network).width));
  }
  return options.class_weights == "balanced" ? balanced_weights(data)
                                             : listed_weights(options.class_weights, classes);
}

/// Whether the network ends with the layers that `log_scale` gives its targets.
bool learns_logarithms(const FlatNetwork& network) {
  const Layer& last = network.layers.back();
  return last.kind == LayerKind::activation && last.activation.text == "exp(x)" &&
         network.layers[last.sources[0]].kind == LayerKind::scaling;
}

/// Small data needs more passes to get enough steps.
std::size_t default_epochs(std::size_t rows, std::size_t batch) {
  if (batch >= rows && rows > 8192) return 200;
  return std::clamp<std::size_t>(ceil_div(4000, ceil_div(rows, batch)), 10, 2000);
}

}  // namespace

Network with_frozen_layers(Network network, const RunSettings& options) {
  for (const std::string& line : network.origin().notes) note(options.on_note, "{}", line);
  if (options.freeze) network.set_frozen(listed_layers(*options.freeze, network.flat().layers.size()));
  return network;
}

TrainSettings train_settings(const RunSettings& options, const Network& network, const TrainRows& data,
                             const std::vector<std::string>& classes, const std::optional<Recipe>& recipe) {
  const std::size_t rows = data.count;
  const bool decays = recipe || options.optimizer_settings.contains("decay");
  TrainOptions chosen = step_options(decays ? "adamw" : "adam", options, network, rows, recipe);
  if (options.has_automatic_loss() && learns_logarithms(network.flat())) {
    if (data.lowest_target <= 0)
      fail("the model learns its targets' logarithms, but one of them is {}", data.lowest_target);
    chosen.loss_formula = "(log(y) - log(t)) ^ 2";
  }
  if (!chosen.loss_formula.empty()) chosen.loss = Loss::formula;
  // Columns of numbers stay numbers, even if they happen to be one-hot.
  if (chosen.loss == Loss::automatic && classes.empty() && ending_of(network) == Ending::linear)
    chosen.loss = resolve_loss(network.flat(), chosen.loss);
  chosen.class_weights = class_weights(options, network, chosen.loss, data, classes);
  const std::size_t epochs =
      options.epochs.value_or(recipe ? recipe->epochs(rows) : default_epochs(rows, chosen.batch));
  if (recipe && chosen.warmup_steps == 0 && follows_rate(chosen.optimizer))
    chosen.warmup_steps = std::min<std::size_t>(epochs * ceil_div(rows, chosen.batch) / 20, 500);
  return {chosen, epochs};
}

TrainSettings term_settings(const RunSettings& options, const Network& network, std::size_t rows) {
  // Beyond this, the full matrix costs more than a gradient.
  constexpr std::size_t most_for_full_matrix = 5000;
  constexpr std::size_t usual_epochs = 2000;
  const char* const usual = network.flat().weights.size() <= most_for_full_matrix ? "bfgs" : "l-bfgs";
  return {step_options(usual, options, network, rows), options.epochs.value_or(usual_epochs)};
}

}  // namespace flatnet::table
