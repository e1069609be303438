#include "train_start.hpp"

#include <zlib.h>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "encoding.hpp"
#include "model.hpp"
#include "new_network.hpp"
#include "train_settings.hpp"

namespace flatnet::cli {
namespace {

/// The notes in a checkpoint.
constexpr const char* added_probabilities = "added_probabilities";
constexpr const char* data_checksum = "data_checksum";
constexpr std::array<std::pair<const char*, std::string Options::*>, 3> remembered{
    {{"row_weights", &Options::row_weights},
     {"validation", &Options::validation},
     {"validation_labels", &Options::validation_labels}}};

std::string checksum(const TrainStart& start) {
  uLong crc = 0;
  for (const Dataset* data : {&start.data, &start.validation}) {
    for (const Tensor* part : {&data->inputs, &data->targets, &data->weights}) {
      if (part->defined())
        crc = crc32_z(crc, part->matrix().row<Bytef>(), part->size() * size_of(part->type()));
    }
  }
  return fmt::format("{:08x}", crc);
}

Dataset read_validation(Options options, const Samples& training, const Network& network) {
  if (options.validation.empty()) return {};
  if (options.labels.empty() != options.validation_labels.empty())
    fail<UsageError>("with a validation file, --labels and --validation-labels go together");
  options.data = options.validation;
  options.labels = options.validation_labels;
  // Columns are found by name, so the file need not have those that training leaves out.
  if (training.data().has_header() && !network.labels().columns.empty()) options.ignore.clear();
  Samples samples(options, network, Use::validate);
  return Encoding(samples, network).dataset(samples.all());
}

void check_targets(const Network& network, const Dataset& data) {
  const Ending ending = ending_of(network);
  if (ending == Ending::linear || ending == Ending::other || !data.targets.defined()) return;
  const double low = ops::min(data.targets).item();
  const double high = ops::max(data.targets).item();
  if (low < 0 || high > 1)
    fail("the last layer stands for values from 0 to 1, but the targets run from {} to {}", low, high);
}

TrainStart fresh(const Options& options, const Samples& samples, const SampleBlock& rows, Network network) {
  const Encoding encoding(samples, network);
  const Dataset data = encoding.dataset(rows);
  const Dataset validation = read_validation(options, samples, network);
  Notes notes;
  // A PyTorch classifier ends in logits, and its loss holds the softmax.
  const bool binary = options.loss == "binary-cross-entropy";
  const bool has_classes = network.outputs() > 1 && !encoding.classes().empty();
  if (!options.from.empty() && ending_of(network) == Ending::linear &&
      (binary || options.loss == "cross-entropy" || (options.loss == "auto" && has_classes))) {
    network = with_probabilities(network, binary);
    notes[added_probabilities] = "yes";
  }
  const TrainSettings settings = train_settings(options, network, data, encoding.classes());
  return {{std::move(network), settings.options, {}, notes}, data, validation, settings.epochs};
}

TrainStart from_scratch(const Options& options) {
  Samples samples(options);
  const SampleBlock rows = samples.all();
  return fresh(options, samples, rows, new_network(samples, rows, options));
}

TrainStart from_model(const Options& options) {
  Network network = load_model(options.from, options);
  Samples samples(options, network, Use::train);
  const SampleBlock rows = samples.all();
  name_columns(network, samples);
  return fresh(options, samples, rows, std::move(network));
}

TrainStart from_checkpoint(Options& options) {
  Checkpoint point = load_checkpoint(options.resume);
  if (options.validation_share > 0 && options.validation_share != point.options.validation_share) {
    fail<UsageError>("the checkpoint has a validation share of {}, which --resume keeps",
                     point.options.validation_share);
  }
  for (const auto& [key, field] : remembered) {
    if ((options.*field).empty()) options.*field = point.notes[key];
  }
  const bool comparable =
      options.precision.value_or(point.network.precision()) == point.network.precision() &&
      point.notes.contains(data_checksum);
  if (options.precision) point.network.set_precision(*options.precision);
  Samples samples(options, point.network, Use::train);
  const Dataset data = Encoding(samples, point.network).dataset(samples.all());
  const Dataset validation = read_validation(options, samples, point.network);
  const std::size_t epochs = options.epochs.value_or(point.state.planned_epochs);
  const std::size_t begun = point.state.epochs + (point.state.place.steps > 0 ? 1 : 0);
  if (epochs < begun)
    fail<UsageError>("the checkpoint has reached epoch {}, past --epochs {}", begun, epochs);
  TrainStart start{std::move(point), data, validation, epochs};
  if (comparable && start.point.notes[data_checksum] != checksum(start)) {
    fail("the rows differ from those that {} was trained on; to go on with other data, give it to --from",
         printable(options.resume));
  }
  return start;
}

}  // namespace

Network TrainStart::model(const Network& trained) const {
  return point.notes.contains(added_probabilities) ? without_probabilities(trained) : trained;
}

TrainStart train_start(const Options& options) {
  Options all = options;
  TrainStart start = !options.resume.empty() ? from_checkpoint(all)
                     : options.from.empty()  ? from_scratch(options)
                                             : from_model(options);
  check_targets(start.point.network, start.data);
  check_targets(start.point.network, start.validation);
  if (options.checkpoint.empty()) return start;
  for (const auto& [key, field] : remembered) start.point.notes[key] = all.*field;
  start.point.notes[data_checksum] = checksum(start);
  return start;
}

}  // namespace flatnet::cli
