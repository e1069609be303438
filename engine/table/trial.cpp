#include "table/trial.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "core/basics.hpp"
#include "core/random.hpp"
#include "flatnet/threads.hpp"
#include "host/threads.hpp"
#include "network/layers.hpp"
#include "optimize/minimizer.hpp"
#include "run/row_weights.hpp"
#include "run/validator.hpp"
#include "table/held_out.hpp"
#include "table/train_settings.hpp"

namespace flatnet::table {
namespace {

constexpr std::size_t parts = 5;
/// Fewer are too noisy to go by, so a small table has several of its parts held out in turn.
constexpr std::size_t wanted_held_rows = 1000;
constexpr std::size_t fewest_rows = 20;
/// The fewest to which a table is cut down, to save time.
constexpr std::size_t smallest_sample = 2000;
/// In floating-point operations, for all the attempts.
constexpr double usual_work = 2e11;

/// Roughly, with the cost of a step apart from its products.
double epoch_work(const Network& network, const TrainOptions& options, std::size_t rows) {
  const auto weights = static_cast<double>(network.flat().weights.size());
  const double products = (product_flops(network.flat(), true) + 2000) * static_cast<double>(rows);
  if (is_minimizer(options.optimizer))
    return (products + 10 * weights * weights) *
           (std::holds_alternative<LevenbergMarquardt>(options.optimizer) ? weights / 5 : 3);
  return products + (3e5 + 20 * product_flops(network.flat(), false)) *
                        static_cast<double>(ceil_div(rows, std::min(options.batch, rows)));
}

/// Deals the rows to the parts, each class by itself.
std::vector<std::size_t> parts_of_rows(const std::vector<float>& classes, std::uint64_t seed) {
  const std::uint64_t key = random::key(seed, random::Stream::order, Range::to_end - 1);
  std::vector<std::size_t> order(classes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](std::size_t row) { return std::pair(classes[row], random::draw(key, row)); });
  std::vector<std::size_t> part(order.size());
  for (std::size_t place = 0; place < order.size(); ++place) part[order[place]] = place % parts;
  return part;
}

struct Fold {
  Blueprint::Figures figures;
  TrainRows training{};
  HeldOutRows held{};
};

Fold fold_of(const Blueprint& blueprint, const Samples& samples, AllRows& rows,
             const std::vector<std::size_t>& part_of, std::size_t part) {
  std::vector<bool> marks(part_of.size());
  for (std::size_t row = 0; row < marks.size(); ++row) marks[row] = part_of[row] != part;
  AllRows training(rows, marks);
  Fold fold{blueprint.measure(training)};
  const Network network = blueprint.network(fold.figures, std::nullopt);
  Encoding encoding(samples, network, false);
  fold.training = read_rows(training, encoding, nullptr, false);
  marks.flip();
  fold.held = read_held_out(rows, marks, network, encoding, fold.training.target_means);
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
    validator.attach(held, row_weights(held, settings.options.class_weights, network.outputs()));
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

/// Small steps share threads badly, so each attempt gets one. That also keeps the choice from depending on
/// their number.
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

/// What fits the time.
struct Effort {
  std::size_t rows;
  std::size_t folds;
  double share_of_epochs = 1;
};

/// `work(rows)` is that of all the candidates' runs on so many rows.
template <class Work>
std::optional<Effort> effort_for(std::size_t rows, std::size_t inputs, bool may_shorten, const Work& work) {
  const std::size_t most_rows =
      std::max(smallest_sample, (std::size_t{1} << 21) / std::max<std::size_t>(inputs, 32));
  Effort effort{std::min(rows, most_rows), 1};
  effort.folds = std::min(parts, ceil_div(wanted_held_rows * parts, effort.rows));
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

}  // namespace

TrialResult run_trial(const Blueprint& blueprint, const Samples& samples, AllRows& rows, const Job& given) {
  std::vector<std::optional<Recipe>> candidates{std::nullopt};
  if (blueprint.takes_recipe()) candidates.assign(recipes().begin(), recipes().end());
  const bool validates = given.held_share() > 0 || !given.validation.empty();
  const bool wants_score = !validates && !given.validation_share && samples.data().has_cells() &&
                           given.input_shape.empty() && given.from.empty();
  if (rows.count() < fewest_rows || given.epochs == 0 || !(wants_score || blueprint.takes_recipe()))
    return {candidates[0]};

  Job options = given;
  options.validation_share = 0;
  options.patience = 0;
  std::vector<Network> networks;
  networks.reserve(candidates.size());
  for (const std::optional<Recipe>& recipe : candidates)
    networks.push_back(blueprint.network(blueprint.of_all_rows(), recipe));
  const Encoding encoding(samples, networks[0], false);
  const auto work = [&](std::size_t count) {
    const TrainRows outline{.own = {}, .count = count, .target_means = std::vector(encoding.outputs(), 0.5)};
    double sum = 0;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const TrainSettings run =
          train_settings(options, networks[i], outline, encoding.classes(), candidates[i]);
      sum += epoch_work(networks[i], run.options, count) * static_cast<double>(run.epochs);
    }
    return sum;
  };
  // Short runs tell the recipes apart, but given layers are tried as they are.
  const std::optional<Effort> effort =
      effort_for(rows.count(), networks[0].inputs(), blueprint.takes_recipe(), work);
  if (!effort) {
    if (wants_score)
      note(options.on_note,
           "a trial run for a held-out score would take long; `validation` gives one from this run");
    return {candidates[0]};
  }

  AllRows sample(rows, thinned(std::vector(rows.count(), true), effort->rows));
  const std::vector<std::size_t> part_of = parts_of_rows(
      encoding.classes().empty() ? std::vector<float>(sample.count()) : row_classes(sample, encoding),
      options.seed);
  std::vector<Fold> folds;
  folds.reserve(effort->folds);
  for (std::size_t part = 0; part < effort->folds; ++part)
    folds.push_back(fold_of(blueprint, samples, sample, part_of, part));
  std::vector<Attempt> attempts;
  for (const std::optional<Recipe>& recipe : candidates) {
    for (const Fold& fold : folds) {
      Network network = with_frozen_layers(blueprint.network(fold.figures, recipe), options);
      TrainSettings settings = train_settings(options, network, fold.training, fold.held.classes, recipe);
      settings.epochs =
          static_cast<std::size_t>(std::ceil(static_cast<double>(settings.epochs) * effort->share_of_epochs));
      settings.options.warmup_steps = static_cast<std::size_t>(
          static_cast<double>(settings.options.warmup_steps) * effort->share_of_epochs);
      attempts.push_back({fold, std::move(network), std::move(settings)});
    }
  }
  run_all(attempts, options.interrupt);
  Interrupt(options.interrupt).throw_if_set();

  std::vector<double> losses(candidates.size());
  for (std::size_t i = 0; i < attempts.size(); ++i) losses[i / folds.size()] += attempts[i].loss;
  const auto best = static_cast<std::size_t>(std::ranges::min_element(losses) - losses.begin());
  if (validates || losses[best] == HUGE_VAL) return {candidates[best]};
  HeldOutScorer scorer(networks[0], folds[0].held);
  for (const Attempt& attempt : std::span(attempts).subspan(best * folds.size(), folds.size()))
    scorer.add(attempt.network, attempt.fold.held);
  return {candidates[best], scorer.result()};
}

}  // namespace flatnet::table
