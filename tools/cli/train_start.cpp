#include "train_start.hpp"

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "dealer.hpp"
#include "features.hpp"
#include "job.hpp"
#include "lists.hpp"
#include "network/endings.hpp"
#include "new_network.hpp"
#include "outputs.hpp"
#include "term_start.hpp"
#include "train_settings.hpp"

namespace flatnet::cli {
namespace {

/// The notes in a checkpoint.
constexpr const char* data_checksum = "data_checksum";
constexpr std::array<std::pair<const char*, std::string Options::*>, 3> remembered{
    {{"row_weights", &Options::row_weights},
     {"validation", &Options::validation},
     {"validation_labels", &Options::validation_labels}}};

TrainRows read_for(const Options& options, AllRows& rows, const Encoding& encoding) {
  return read_rows(rows, encoding, options.ranks.get(),
                   !options.checkpoint.empty() || !options.resume.empty());
}

TrainRows read_for(const Options& options, Samples& samples, const Network& network) {
  AllRows rows(samples);
  return read_for(options, rows, Encoding(samples, network));
}

TrainRows read_validation(Options options, const Samples& training, const Network& network) {
  if (options.validation.empty()) return {Dealer(options.ranks.get()).finish(false)};
  if (options.labels.empty() != options.validation_labels.empty())
    fail<UsageError>("with a validation file, --labels and --validation-labels go together");
  options.data = options.validation;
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
  return read_for(options, samples, network);
}

void check_targets(const Checkpoint& point, const TrainRows& data) {
  const Ending ending = ending_of(seen_by_loss(point.network.flat(), point.options.loss));
  if (ending == Ending::linear || ending == Ending::other) return;
  const double low = data.lowest_target;
  const double high = data.highest_target;
  if (low < 0 || high > 1)
    fail("the last layer stands for values from 0 to 1, but the targets run from {} to {}", low, high);
}

TrainStart fresh(const Options& options, const Samples& samples, AllRows& rows, Network network) {
  network = with_frozen_layers(std::move(network), options);
  const Encoding encoding(samples, network);
  const TrainRows data = read_for(options, rows, encoding);
  const TrainRows validation = read_validation(options, samples, network);
  // A single output that names classes decides at 0.5, so a logit gets its sigmoid for good.
  if (options.loss == "binary-cross-entropy" && network.outputs() == 1 && !network.labels().classes.empty() &&
      ending_of(network) == Ending::linear) {
    network = with_sigmoid(network);
  }
  const auto all_rows = [&] {
    return options.ranks ? read_rows(rows, encoding, nullptr, false).own : data.own;
  };
  const TrainSettings settings = train_settings(options, network, data, encoding.classes(), all_rows);
  return {{std::move(network), settings.options, {}}, data, validation, settings.epochs};
}

TrainStart from_scratch(const Options& options) {
  Samples samples(options);
  AllRows rows(samples);
  return fresh(options, samples, rows, new_network(samples, rows, options));
}

TrainStart from_model(const Options& options) {
  Network network = load_model(options.from, options);
  Samples samples(options, network, Use::train);
  AllRows rows(samples);
  name_columns(network, samples, options);
  return fresh(options, samples, rows, std::move(network));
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

TrainStart from_checkpoint(Options& options) {
  TrainStart start = resumed_start(options);
  Checkpoint& point = start.point;
  if (options.validation_share > 0 && options.validation_share != point.options.validation_share) {
    fail<UsageError>("the checkpoint has a validation share of {}, which --resume keeps",
                     point.options.validation_share);
  }
  for (const auto& [key, field] : remembered) {
    if ((options.*field).empty()) options.*field = point.notes[key];
  }
  // Only now are all the files that it reads known.
  check_train_outputs(options);
  Samples samples(options, point.network, Use::train);
  start.data = read_for(options, samples, point.network);
  start.validation = read_validation(options, samples, point.network);
  return start;
}

TrainStart from_files(const Options& options) {
  Options all = options;
  TrainStart start = !options.resume.empty()                       ? from_checkpoint(all)
                     : options.from.empty() || options.keep_layers ? from_scratch(options)
                                                                   : from_model(options);
  check_targets(start.point, start.data);
  check_targets(start.point, start.validation);
  keep_to_same_rows(start.point, checksum(start.data, start.validation), options);
  for (const auto& [key, field] : remembered) start.point.notes[key] = all.*field;
  return start;
}

TrainStart from_leader(const Options& options) {
  Ranks& ranks = *options.ranks;
  if (!options.terms.empty()) {
    std::vector<Term> terms = receive_terms(options);
    return {receive_checkpoint(ranks), {}, {}, 0, std::move(terms)};
  }
  const TrainRows data{Dealer(&ranks).receive()};
  const TrainRows validation{Dealer(&ranks).receive()};
  return {receive_checkpoint(ranks), data, validation};
}

}  // namespace

Network with_frozen_layers(Network network, const Options& options) {
  if (options.freeze) network.set_frozen(listed_layers(*options.freeze, network.flat().layers.size()));
  return network;
}

TrainStart resumed_start(const Options& options) {
  Checkpoint point = load_checkpoint(options.resume);
  take_off_added_layer(point);
  if (options.all_threads) point.state.threads = 0;
  if (options.precision && options.precision != point.network.precision()) {
    point.network.set_precision(*options.precision);
    // The rows are summed as they are held, which is in the network's precision.
    point.notes.erase(data_checksum);
  }
  const std::size_t epochs = options.epochs.value_or(point.state.planned_epochs);
  const std::size_t begun = point.state.epochs + (point.state.place.steps > 0 ? 1 : 0);
  if (epochs < begun)
    fail<UsageError>("the checkpoint has reached epoch {}, past --epochs {}", begun, epochs);
  return {std::move(point), {}, {}, epochs};
}

void keep_to_same_rows(Checkpoint& point, const std::string& checksum, const Options& options) {
  if (point.notes.emplace(data_checksum, checksum).first->second == checksum) return;
  fail("the rows differ from those that {} was trained on; to go on with other data, give it to --from",
       printable(options.resume));
}

TrainStart train_start(const Options& options) {
  const auto read = options.terms.empty() ? from_files : term_start;
  if (!options.ranks) return read(options);
  TrainStart start = leads(options) ? read(options) : from_leader(options);
  if (leads(options)) send_checkpoint(*options.ranks, start.point);
  std::string epochs = std::to_string(start.epochs);
  options.ranks->broadcast(epochs);
  start.epochs = std::stoull(epochs);
  start.point.options.ranks = options.ranks;
  start.point.options.sharding = Sharding::in_turn;
  return start;
}

}  // namespace flatnet::cli
