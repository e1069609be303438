#include "table/model/train_start.hpp"

#include <fmt/ranges.h>
#include <boost/algorithm/hex.hpp>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "dataset/split.hpp"
#include "formats/model_file.hpp"
#include "network/endings.hpp"
#include "network/ensemble.hpp"
#include "network/features.hpp"
#include "network/step_network.hpp"
#include "table/columns/column_names.hpp"
#include "table/model/linear_path.hpp"
#include "table/model/load_model.hpp"
#include "table/model/row_distributor.hpp"
#include "table/model/train_settings.hpp"
#include "table/model/trial.hpp"
#include "train/validator.hpp"

namespace flatnet::table {
namespace {

/// The keys of a checkpoint's notes. A resumed run takes the `remembered` settings from there, unless they
/// are given again.
constexpr const char* data_checksum = "data_checksum";
constexpr std::string_view companion = "companion_";
constexpr std::array<std::pair<const char*, std::string RunSettings::*>, 5> remembered{
    {{"row_weights", &RunSettings::row_weights},
     {"step_weights", &RunSettings::step_weights},
     {"validation", &RunSettings::validation},
     {"validation_labels", &RunSettings::validation_labels},
     {"validation_step_weights", &RunSettings::validation_step_weights}}};

TrainRows read_for(const RunSettings& options, AllRows& rows, DatasetEncoder& encoder) {
  return read_rows(rows, encoder, options.ranks.get(), options.may_write_checkpoint);
}

void read_validation(RunSettings options, const Samples& training, TrainStart& start) {
  const Network& network = start.point.network;
  if (!options.has_validation_rows()) {
    start.validation = {RowDistributor(options.ranks.get()).finish(false)};
    return;
  }
  if (options.labels.empty() != options.validation_labels.empty())
    fail<UsageError>("with a validation file, `labels` and `validation_labels` go together");
  if (const DataFile* const weights = training.step_weights();
      weights != nullptr && weights->columns() > 1 && options.validation_step_weights.empty()) {
    fail<UsageError>(
        "with `step_weights`, a validation file needs `validation_step_weights`, or its padding would count; "
        "give weights of 1 if every step is to count");
  }
  options.step_weights = options.validation_step_weights;
  options.data = options.validation;
  options.frame = options.validation_table;
  options.labels = options.validation_labels;
  // Columns are found by name, so the file need not have those that training leaves out.
  const DataFile& data = training.data();
  if (data.has_header() && !are_positions(network.labels().columns)) {
    options.ignore.clear();
    // Their numbers in the training file may be those of other columns here.
    if (options.labels.empty() && data.names_of(training.target_columns()) == network.labels().targets)
      options.target.clear();
    if (!options.row_weights.empty()) options.row_weights = data.names_of(training.weight_columns())[0];
  }
  Samples samples(options, network, Use::validate);
  AllRows rows(samples);
  DatasetEncoder encoder(samples, network, options.strict);
  start.validation = read_for(options, rows, encoder);
  encoder.note_surprises(options.on_note);
  start.held_out =
      read_held_out(rows, std::vector(rows.count(), true), network, encoder, start.data.target_means);
}

void check_targets(const Checkpoint& point, const TrainRows& data) {
  const Ending ending = ending_of(seen_by_loss(point.network.flat(), point.options.loss));
  if (ending == Ending::linear || ending == Ending::other) return;
  const double low = data.lowest_target;
  const double high = data.highest_target;
  if (low < 0 || high > 1)
    fail("the last layer stands for values from 0 to 1, but the targets run from {} to {}", low, high);
}

/// Returns a mask of the rows that the trainer will validate on. It is empty without a validation share.
std::vector<bool> validation_rows(const RunSettings& options, const Samples& samples, AllRows& rows,
                                  const Network& network) {
  if (options.held_share() == 0) return {};
  const DatasetEncoder encoder(samples, network, options.strict);
  const TrainOptions chosen =
      train_settings(options, network, read_targets(rows, encoder), encoder.classes(), std::nullopt).options;
  return held_rows(
      splits_by_class(network.flat(), chosen) ? row_classes(rows, encoder) : std::vector<float>(rows.count()),
      chosen.validation_share, chosen.seed);
}

std::vector<bool> flipped(std::vector<bool> mask) {
  mask.flip();
  return mask;
}

TrainStart fresh(const RunSettings& options, const Samples& samples, AllRows& rows, Network network,
                 const std::vector<bool>& held, const std::optional<Recipe>& recipe) {
  if (has_state_but_no_window(network.flat()))
    fail(
        "the model has a state but no window, so training would start every row from an empty state; train a "
        "model with a window of several steps, and stream that");
  network = with_frozen_layers(std::move(network), options);
  DatasetEncoder encoder(samples, network, options.strict);
  const TrainRows data = read_for(options, rows, encoder);
  if (data.counted == 0) fail("no step has both a target and a weight above 0");
  if (!options.from.empty() || encoder.outputs().count > 1) encoder.note_surprises(options.on_note);
  // A single output chooses between two classes at 0.5, so a network that gives a logit gets a permanent
  // sigmoid.
  if (options.training.loss == Loss::binary_cross_entropy && encoder.outputs().width == 1 &&
      !network.labels().classes.empty() && ending_of(network) == Ending::linear) {
    network = with_sigmoid(network);
  }
  const TrainSettings settings = train_settings(options, network, data, encoder.classes(), recipe);
  TrainStart start{{std::move(network), settings.options, {}}, data, {}, settings.epochs};
  read_validation(options, samples, start);
  if (held.empty()) return start;
  AllRows training(rows, flipped(held));
  start.held_out =
      read_held_out(rows, held, start.point.network, encoder, read_targets(training, encoder).target_means);
  return start;
}

/// Tells the user which columns the trial has dropped, solves the network's linear path, and trains its
/// companions. A checkpoint must keep the companions, so they are returned as notes.
Notes follow_trial(Network& network, const Recipe& recipe, std::span<const Recipe> companions,
                   const NetworkFactory& factory, const NetworkFactory::Statistics& statistics,
                   const Samples& samples, AllRows& rows, const RunSettings& options) {
  for (const Feature& feature : features_of(network.labels(), network.inputs())) {
    if (factory.is_unused(recipe, feature.name, feature.kind))
      note(options.on_note, "{} will have no effect, since the trial did better without it",
           quote(feature.name));
  }
  if (!recipe.penalty && companions.empty()) return {};
  constexpr std::size_t most_values = 1 << 22;
  AllRows some(rows, thinned(std::vector(rows.count(), true),
                             std::max(Recipe::most_rows_for_ensemble, most_values / network.inputs())));
  DatasetEncoder encoder(samples, network, false);
  const TrainRows data = read_rows(some, encoder, nullptr, false);
  const auto solve_path = [&](Network& member, const Recipe& own) {
    TrainSettings settings = train_settings(options, member, data, encoder.classes(), own);
    if (own.penalty)
      LinearPath(member, statistics, data.own, settings.options.class_weights, most_values)
          .fit(member, *own.penalty);
    settings.options.validation_share = 0;
    settings.options.schedule = {};
    return settings;
  };
  solve_path(network, recipe);
  Notes notes;
  for (const Recipe& own : companions) {
    Network member = factory.network(statistics, own);
    const TrainSettings settings = solve_path(member, own);
    Trainer trainer(member, settings.options, Device::host(), {.moments = {}, .threads = 1});
    trainer.fit(data.own, {.epochs = settings.epochs, .interrupt = options.interrupt});
    Interrupt(options.interrupt).throw_if_set();
    boost::algorithm::hex(model_bytes(trainer.network(), "a companion"),
                          std::back_inserter(notes[fmt::format("{}{}", companion, notes.size())]));
  }
  return notes;
}

std::string caveat_of_random_rows(const NetworkFactory& factory) {
  const Labels& labels = factory.of_all_rows().labels;
  std::vector<std::string> untried;
  for (const Feature& feature : features_of(labels, labels.inputs.size())) {
    if (feature.kind == Reading::Kind::days) untried.push_back("later dates in " + quote(feature.name));
  }
  for (const std::string& name : factory.id_columns()) untried.push_back("new values of " + quote(name));
  if (untried.empty()) return {};
  return fmt::format(
      "the held-out rows were drawn at random, so the score does not cover {}; `split_by` with such a column "
      "measures that",
      fmt::join(untried, " or "));
}

TrainStart from_scratch(const RunSettings& options) {
  Samples samples(options);
  AllRows rows(samples);
  const NetworkFactory factory(samples, rows, options);

  const std::vector<bool> held =
      validation_rows(options, samples, rows, factory.network(factory.of_all_rows(), std::nullopt));
  std::optional<AllRows> training;
  if (!held.empty()) training.emplace(rows, flipped(held));
  AllRows& training_rows = training ? *training : rows;
  const TrialResult trial = run_trial(factory, samples, training_rows, options);
  const NetworkFactory::Statistics statistics = training ? factory.measure(*training) : factory.of_all_rows();
  Network network = factory.network(statistics, trial.recipe);
  const Notes companions = trial.recipe ? follow_trial(network, *trial.recipe, trial.companions, factory,
                                                       statistics, samples, training_rows, options)
                                        : Notes{};
  training.reset();
  TrainStart start = fresh(options, samples, rows, std::move(network), held, trial.recipe);
  start.point.notes = companions;
  start.trial_score = trial.score;
  if (options.split_by.empty() && !options.has_validation_rows())
    start.score_caveat = caveat_of_random_rows(factory);
  return start;
}

TrainStart from_model(const RunSettings& options) {
  Network network = load_model(options.from, options);
  Samples samples(options, network, Use::train);
  AllRows rows(samples);
  name_columns(network, samples, options);
  const std::vector<bool> held = validation_rows(options, samples, rows, network);
  return fresh(options, samples, rows, std::move(network), held, std::nullopt);
}

/// Release 0.2.0 stored a network of logits with the softmax or sigmoid that it was trained through, and a
/// note.
void take_off_added_layer(Checkpoint& point) {
  if (point.notes.erase("added_probabilities") == 0) return;
  const FlatNetwork& flat = point.network.flat();
  point.options.loss = resolve_loss(flat, point.options.loss);
  Network logits(flat.layer_shapes[0], {flat.layers.begin(), flat.layers.end() - 1}, flat.weights,
                 flat.precision);
  logits.set_labels(point.network.labels());
  point.network = std::move(logits);
}

TrainStart from_checkpoint(RunSettings& options) {
  TrainStart start = resumed_start(options);
  Checkpoint& point = start.point;
  if (const double share = options.training.validation_share;
      share > 0 && share != point.options.validation_share) {
    fail<UsageError>("the checkpoint has a validation share of {}, which `resume` keeps",
                     point.options.validation_share);
  }
  for (const auto& [key, field] : remembered) {
    if ((options.*field).empty()) options.*field = point.notes[key];
  }
  Samples samples(options, point.network, Use::train);
  AllRows rows(samples);
  DatasetEncoder encoder(samples, point.network, options.strict);
  start.data = read_for(options, rows, encoder);
  read_validation(options, samples, start);
  return start;
}

}  // namespace

TrainStart resumed_start(const RunSettings& options) {
  Checkpoint point = load_checkpoint(options.resume);
  take_off_added_layer(point);
  if (options.all_threads) point.state.threads = 0;
  if (options.precision && options.precision != point.network.precision()) {
    point.network.set_precision(*options.precision);
    // The checksum covers the rows in the network's precision, so the old one no longer applies.
    point.notes.erase(data_checksum);
  }
  const std::size_t epochs = options.epochs.value_or(point.state.planned_epochs);
  const std::size_t begun = point.state.epochs + (point.state.place.steps > 0 ? 1 : 0);
  if (epochs < begun)
    fail<UsageError>("the checkpoint has reached epoch {}, past `epochs` {}", begun, epochs);
  return {std::move(point), {}, {}, epochs};
}

void keep_to_same_rows(Checkpoint& point, const std::string& checksum, const RunSettings& options) {
  if (point.notes.emplace(data_checksum, checksum).first->second == checksum) return;
  fail("the rows differ from those that {} was trained on; to go on with other data, give it to `from`",
       printable(options.resume));
}

TrainStart train_start(const RunSettings& options) {
  RunSettings all = options;
  TrainStart start = !options.resume.empty()                       ? from_checkpoint(all)
                     : options.from.empty() || options.keep_layers ? from_scratch(options)
                                                                   : from_model(options);
  check_targets(start.point, start.data);
  check_targets(start.point, start.validation);
  keep_to_same_rows(start.point, checksum(start.data, start.validation), options);
  for (const auto& [key, field] : remembered) start.point.notes[key] = all.*field;
  return start;
}

Network finished_model(const Network& trained, const Notes& notes) {
  std::vector<Network> members{trained};
  for (const auto& [key, text] : notes) {
    if (!key.starts_with(companion)) continue;
    if (text.size() % 2 != 0 || text.find_first_not_of("0123456789ABCDEF") != std::string::npos)
      fail("the checkpoint's note {} is damaged", quote(key));
    members.push_back(load_bytes(boost::algorithm::unhex(text)));
  }
  return ensemble_of(members);
}

std::optional<HeldOutScore> held_out_score(const TrainStart& start, const Network& trained,
                                           const RunSettings& options) {
  std::optional<HeldOutScore> score = start.trial_score;
  if (start.held_out.rows.inputs.defined()) {
    HeldOutScorer scorer(trained, start.held_out);
    scorer.add(trained, start.held_out);
    score = scorer.result();
  }
  if (!score) return score;
  score->caveat = start.score_caveat;
  // A model can rank a rare class well, and still never be sure enough to name it.
  const bool ranks_rows = score->auc > 0.5 + std::max(0.05, 1 / std::sqrt(static_cast<double>(score->rows)));
  if (score->score <= score->baseline + 0.005 && !ranks_rows) {
    note(options.on_note, "on held-out rows, the model is no better than always answering the {}",
         score->is_accuracy ? "commonest class" : "mean");
  }
  return score;
}

}  // namespace flatnet::table
