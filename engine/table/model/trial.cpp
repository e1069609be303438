#include "table/model/trial.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include "core/basics.hpp"
#include "dataset/row_weights.hpp"
#include "flatnet/threads.hpp"
#include "host/threads.hpp"
#include "network/ensemble.hpp"
#include "network/layers.hpp"
#include "optimize/minimizer.hpp"
#include "table/model/held_out.hpp"
#include "table/model/linear_path.hpp"
#include "table/model/row_split.hpp"
#include "table/model/train_settings.hpp"
#include "train/validator.hpp"

namespace flatnet::table {
namespace {

constexpr std::size_t parts = RowSplit::most_parts;
/// A score on fewer rows is too noisy, so a small table has several of its parts held out, one at a time.
constexpr std::size_t wanted_held_rows = 1000;
constexpr std::size_t fewest_rows = 20;
/// To save time a table is sampled, but never down to fewer rows than this.
constexpr std::size_t smallest_sample = 2000;
/// The usual budget for all the attempts, in floating-point operations.
constexpr double usual_work = 2e11;

/// Estimates an epoch's floating-point operations. A step's overhead is counted as operations too.
double epoch_work(const Network& network, const TrainOptions& options, std::size_t rows) {
  const auto weights = static_cast<double>(network.flat().weights.size());
  const double products = (product_flops(network.flat(), true) + 2000) * static_cast<double>(rows);
  if (is_minimizer(options.optimizer))
    return (products + 10 * weights * weights) *
           (std::holds_alternative<LevenbergMarquardt>(options.optimizer) ? weights / 5 : 3);
  return products + (3e5 + 20 * product_flops(network.flat(), false)) *
                        static_cast<double>(ceil_div(rows, std::min(options.batch, rows)));
}

struct Fold {
  NetworkFactory::Statistics statistics;
  TrainRows training{};
  HeldOutRows held{};
};

Fold fold_of(const NetworkFactory& factory, const Samples& samples, AllRows& rows, const RowSplit& split,
             std::size_t part) {
  AllRows training(rows, split.training(part));
  Fold fold{factory.measure(training)};
  const Network network = factory.network(fold.statistics, std::nullopt);
  DatasetEncoder encoder(samples, network, false);
  fold.training = read_rows(training, encoder, nullptr, false);
  fold.held = read_held_out(rows, split.held(part), network, encoder, fold.training.target_means);
  return fold;
}

/// One recipe on one fold.
struct Attempt {
  const Fold& fold;
  Network network;
  TrainSettings settings;
  double loss = HUGE_VAL;  ///< It stays so if training diverges, or the held-out rows all have the weight 0.
  std::exception_ptr failure{};

  void run(std::size_t threads, const std::atomic<bool>* interrupt) noexcept try {
    Trainer trainer(network, settings.options, Device::host(), {.moments = {}, .threads = threads});
    trainer.fit(fold.training.own, {.epochs = settings.epochs, .interrupt = interrupt});
    Interrupt(interrupt).throw_if_set();
    network = trainer.network();
    const Dataset& held = fold.held.rows;
    Validator validator(network.flat(), trainer.options(), Device::host(), held);
    validator.attach(held, row_weights(held, settings.options.class_weights, network));
    const std::vector<double>& weights = network.flat().weights;
    const double measured =
        validator.measure(Tensor::from(weights, {1, weights.size()}).to(network.precision()).matrix()).loss;
    if (std::isfinite(measured)) loss = measured;
  } catch (const Error&) {
    return;
  } catch (...) {
    failure = std::current_exception();
  }
};

/// Runs the attempts in parallel. Small steps share threads badly, so each attempt gets one thread. That also
/// keeps the choice from depending on the number of threads.
void run_all(std::vector<Attempt>& attempts, const std::atomic<bool>* interrupt) {
  std::atomic<std::size_t> next = 0;
  if (attempts.size() == 1) attempts[next++].run(0, interrupt);
  host::in_parallel(std::min(thread_count(), attempts.size()), [&](host::Share /*share*/) {
    const ThreadLimit alone(1);
    for (std::size_t own = next++; own < attempts.size(); own = next++) attempts[own].run(1, interrupt);
  });
  for (const Attempt& attempt : attempts) {
    if (attempt.failure) std::rethrow_exception(attempt.failure);
  }
}

/// The size of a trial that fits the budget.
struct Effort {
  std::size_t rows;
  std::size_t folds;
  double share_of_epochs = 1;
};

/// Returns the largest trial that fits the budget, or nothing if none does. `work(rows)` gives the operations
/// of all the candidates' runs on that many rows.
template <class Work>
std::optional<Effort> effort_for(std::size_t rows, std::size_t inputs, bool may_shorten,
                                 std::size_t held_rows, const Work& work) {
  const std::size_t most_rows =
      std::max(smallest_sample, (std::size_t{1} << 21) / std::max<std::size_t>(inputs, 32));
  Effort effort{std::min(rows, most_rows), 1};
  effort.folds = std::min(parts, ceil_div(held_rows * parts, effort.rows));
  // A large table can afford more than the usual.
  const double most_work = std::clamp(work(rows) / 8, usual_work, 4 * usual_work);
  const auto takes_long = [&] {
    return work(effort.rows - effort.rows / parts) * effort.share_of_epochs *
               static_cast<double>(effort.folds) >
           most_work;
  };
  while (effort.folds > 1 && takes_long()) --effort.folds;
  while (may_shorten && effort.share_of_epochs > 0.3 && takes_long()) effort.share_of_epochs *= 0.9;
  while (effort.rows > smallest_sample && takes_long()) effort.rows = effort.rows * 9 / 10;
  return takes_long() ? std::nullopt : std::optional(effort);
}

/// A recipe with its held-out loss, and its trained network for each fold.
struct Entry {
  Recipe recipe;
  double loss = 0;
  std::vector<Network> networks{};
};

/// Tries recipes on the same folds. If the user has chosen the layers, those are trained whatever the recipe.
class Contest {
 public:
  Contest(const NetworkFactory& factory, const RunSettings& options, std::vector<Fold> folds,
          double share_of_epochs)
      : factory_(factory), options_(options), folds_(std::move(folds)), share_of_epochs_(share_of_epochs) {}

  std::vector<Entry> run(const std::vector<Recipe>& recipes) {
    std::vector<Attempt> attempts;
    for (const Recipe& recipe : recipes) {
      for (const Fold& fold : folds_)
        attempts.push_back(attempt(fold, factory_.takes_recipe() ? std::optional(recipe) : std::nullopt));
    }
    run_all(attempts, options_.interrupt);
    Interrupt(options_.interrupt).throw_if_set();
    std::vector<Entry> entries;
    for (Attempt& each : attempts) {
      if (&each.fold == folds_.data()) entries.push_back({recipes[entries.size()]});
      entries.back().loss += each.loss * static_cast<double>(each.fold.held.rows.inputs.rows());
      entries.back().networks.push_back(std::move(each.network));
    }
    return entries;
  }

  /// Lowers the penalty of a linear model for as long as that helps.
  Entry best_linear_model(Recipe linear) {
    constexpr double lowest_penalty = 1e-6;
    linear.activation = nullptr;
    linear.penalty = 4 * folds_[0].training.count;
    Entry best = run({linear})[0];
    for (int misses = 0; misses < 2 && (*linear.penalty /= 4) > lowest_penalty;) {
      Entry entry = run({linear})[0];
      misses = entry.loss < best.loss * (1 - 1e-4) ? 0 : misses + 1;
      if (entry.loss < best.loss) best = std::move(entry);
    }
    return best;
  }

  /// Returns the loss of a constant answer, since a network that does worse has overfitted. For classes there
  /// is no such limit, because a useful but overconfident network can do worse too.
  double highest_useful_loss(Recipe linear) {
    if (!folds_[0].held.classes.empty()) return HUGE_VAL;
    linear.activation = nullptr;
    linear.penalty = 1e6 * static_cast<double>(folds_[0].training.count);
    return run({linear})[0].loss;
  }

  [[nodiscard]] HeldOutScore score_of_ensemble(const std::vector<Entry>& entries) const {
    HeldOutScorer scorer(entries[0].networks[0], folds_[0].held);
    for (std::size_t fold = 0; fold < folds_.size(); ++fold) {
      std::vector<Network> members(entries.size(), entries[0].networks[fold]);
      for (std::size_t k = 1; k < entries.size(); ++k) members[k] = entries[k].networks[fold];
      scorer.add(ensemble_of(members), folds_[fold].held);
    }
    return scorer.result();
  }

 private:
  Attempt attempt(const Fold& fold, const std::optional<Recipe>& recipe) {
    Network network = with_frozen_layers(factory_.network(fold.statistics, recipe), options_);
    TrainSettings settings = train_settings(options_, network, fold.training, fold.held.classes, recipe);
    const auto shortened = [&](std::size_t count) { return static_cast<double>(count) * share_of_epochs_; };
    settings.epochs = static_cast<std::size_t>(std::ceil(shortened(settings.epochs)));
    settings.options.warmup_steps = static_cast<std::size_t>(shortened(settings.options.warmup_steps));
    if (recipe && recipe->penalty) {
      if (recipe->activation == nullptr) settings.epochs = 0;
      // A path that has been solved before starts from that solution.
      const std::pair key(&fold, recipe->activation == nullptr);
      paths_
          .try_emplace(key, network, fold.statistics, fold.training.own, settings.options.class_weights,
                       1 << 19)
          .first->second.fit(network, *recipe->penalty);
    }
    return {fold, std::move(network), std::move(settings)};
  }

  const NetworkFactory& factory_;
  const RunSettings& options_;
  std::vector<Fold> folds_;
  double share_of_epochs_;
  std::map<std::pair<const Fold*, bool>, LinearPath> paths_;
};

/// Returns the recipes for the model, with the one for the real run first. Trying every combination would
/// take too long, so it decides one thing at a time: whether to use ids, which hidden layers, and whether to
/// add a linear path.
std::vector<Entry> choose_recipes(Contest& contest, const NetworkFactory& factory, const RunSettings& options,
                                  std::size_t rows) {
  std::vector<Recipe> candidates{recipes()[0]};
  if (!factory.id_columns().empty()) candidates.emplace_back(recipes()[0]).uses_ids = false;
  std::vector<Entry> entries{std::ranges::min(contest.run(candidates), {}, &Entry::loss)};
  const Recipe cautious = entries[0].recipe;
  const auto insert = [&](Entry entry) {
    const auto place = std::ranges::upper_bound(entries, entry.loss, {}, &Entry::loss);
    entries.insert(place, std::move(entry));
  };
  const auto add = [&] {
    for (Entry& entry : contest.run(candidates)) insert(std::move(entry));
  };
  candidates.assign(recipes().begin() + 1, recipes().end());
  for (Recipe& recipe : candidates) recipe.uses_ids = cautious.uses_ids;
  add();
  // A linear path can only be solved for the usual losses, and it would shift the numbers of the layers to
  // freeze.
  const bool is_usual = options.has_automatic_loss() && !options.freeze;
  // If the user has set options of training, the model must be one network: a linear model alone would ignore
  // them, and an ensemble would multiply their cost.
  const TrainOptions& training = options.training;
  const bool is_open = is_usual && !options.epochs && !options.given.batch && !options.given.rate_decay &&
                       options.optimizer_settings.empty() && training.warmup_steps == 0 &&
                       training.clip_norm == 0 && training.patience == 0 && training.shuffle;
  if (is_usual) {
    Entry linear = contest.best_linear_model(cautious);
    candidates = {entries[0].recipe};
    if (candidates[0] != cautious) candidates.emplace_back(cautious);
    for (Recipe& recipe : candidates) recipe.penalty = linear.recipe.penalty;
    if (is_open) insert(std::move(linear));
    add();
  }
  // On few rows the choice is noisy, and an average of the good ones does better than the best alone.
  const std::size_t most = is_open && rows <= Recipe::most_rows_for_ensemble ? 5 : 1;
  const double best = entries[0].loss;
  const double worst =
      most == 1 ? best : std::min(best + std::abs(best), contest.highest_useful_loss(cautious));
  while (entries.size() > most || (entries.size() > 1 && entries.back().loss > worst)) entries.pop_back();
  // The real run trains the first entry, so a linear model, which needs no training, goes last.
  const auto linear =
      std::ranges::find_if(entries, [](const Entry& entry) { return entry.recipe.activation == nullptr; });
  if (linear != entries.end()) std::rotate(linear, linear + 1, entries.end());
  return entries;
}

}  // namespace

TrialResult run_trial(const NetworkFactory& factory, const Samples& samples, AllRows& rows,
                      const RunSettings& asked) {
  std::vector<std::optional<Recipe>> candidates{std::nullopt};
  if (factory.takes_recipe()) candidates.assign(recipes().begin(), recipes().end());
  const bool validates = asked.held_share() > 0 || asked.has_validation_rows();
  const bool wants_score =
      !asked.split_by.empty() || (!validates && !asked.given.validation_share && samples.data().has_cells() &&
                                  asked.input_shape.empty() && asked.from.empty());
  const bool is_possible = rows.count() >= fewest_rows && asked.epochs != 0;
  if (!is_possible && !asked.split_by.empty())
    fail<UsageError>("`split_by` needs a trial, and so some epochs and at least {} rows", fewest_rows);
  if (!is_possible || !(wants_score || factory.takes_recipe())) return {candidates[0]};

  RunSettings options = asked;
  options.training.validation_share = 0;
  options.training.patience = 0;
  options.training.schedule = {};
  std::vector<Network> networks;
  networks.reserve(candidates.size());
  for (const std::optional<Recipe>& recipe : candidates)
    networks.push_back(factory.network(factory.of_all_rows(), recipe));
  const DatasetEncoder encoder(samples, networks[0], false);
  const auto work = [&](std::size_t count) {
    const TrainRows outline{
        .own = {}, .count = count, .target_means = std::vector(encoder.outputs().width, 0.5)};
    double sum = 0;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const TrainSettings run =
          train_settings(options, networks[i], outline, encoder.classes(), candidates[i]);
      sum += epoch_work(networks[i], run.options, count) * static_cast<double>(run.epochs);
    }
    return sum;
  };
  // Short runs tell the recipes apart, but given layers are tried as they are. Groups and dates differ from
  // one another more than rows do, so more of them are held out.
  const std::optional<Effort> effort =
      effort_for(rows.count(), networks[0].inputs(), factory.takes_recipe(),
                 asked.split_by.empty() ? wanted_held_rows : 10 * wanted_held_rows, work);
  if (!effort) {
    if (wants_score)
      note(options.on_note,
           "a trial run for a held-out score would take long; `validation` gives one from this run");
    return {candidates[0]};
  }

  AllRows sample(rows, thinned(std::vector(rows.count(), true), effort->rows));
  const RowSplit split = !asked.split_by.empty()
                             ? split_by_column(samples, sample, networks[0].labels(), options)
                             : split_at_random(encoder.classes().empty() ? std::vector<float>(sample.count())
                                                                         : row_classes(sample, encoder),
                                               options.training.seed);
  std::vector<Fold> folds;
  folds.reserve(effort->folds);
  for (std::size_t part = 0; part < std::min(effort->folds, split.parts); ++part)
    folds.push_back(fold_of(factory, samples, sample, split, part));
  Contest contest(factory, options, std::move(folds), effort->share_of_epochs);
  const std::vector<Entry> chosen = factory.takes_recipe()
                                        ? choose_recipes(contest, factory, asked, rows.count())
                                        : contest.run({recipes()[0]});
  TrialResult result;
  if (factory.takes_recipe()) result.recipe = chosen[0].recipe;
  if (chosen[0].loss == HUGE_VAL) return result;
  std::ranges::transform(std::span(chosen).subspan(1), std::back_inserter(result.companions), &Entry::recipe);
  if (!validates) result.score = contest.score_of_ensemble(chosen);
  return result;
}

}  // namespace flatnet::table
