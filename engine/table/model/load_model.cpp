#include "table/model/load_model.hpp"

#include "formats/dates.hpp"
#include "formats/records.hpp"
#include "network/endings.hpp"

namespace flatnet::table {
namespace {

std::vector<std::string> listed_names(const std::string& list, const char* option) {
  const Records records(list, ',', 1);
  if (records.size() != 1)
    fail<UsageError>("{} is {}; it must list names, with commas between", option, quote(list));
  std::vector<std::string> names;
  names.reserve(records.width(0));
  for (std::size_t i = 0; i < records.width(0); ++i) names.emplace_back(records.field(0, i));
  return names;
}

void name_step_values(Network& network, const std::string& list) {
  const Shape input = network.flat().layer_shapes[0];
  Labels labels = network.labels();
  labels.inputs = listed_names(list, "`step_names`");
  if (input.steps == 0) fail<UsageError>("`step_names` is for a model that reads a sequence");
  if (labels.inputs.size() != input.step().size())
    fail<UsageError>("`step_names` has {} name(s), but a step has {} value(s)", labels.inputs.size(),
                     input.step().size());
  labels.categories.clear();
  labels.readings.clear();
  labels.columns.clear();
  network.set_labels(std::move(labels));
}

}  // namespace

Network load_model(const std::string& path, const RunSettings& options) {
  Network network = load(path, options.loading);
  if (options.precision) network.set_precision(*options.precision);
  if (const std::string& format = options.format.date_format; !format.empty()) {
    check_date_format(format);
    Labels labels = network.labels();
    for (Reading& reading : labels.readings) {
      if (reading.kind == Reading::Kind::days && reading.format != Time::time_of_day) reading.format = format;
    }
    network.set_labels(std::move(labels));
  }
  if (!options.step_names.empty()) name_step_values(network, options.step_names);
  if (options.classes.empty()) return network;
  Labels labels = network.labels();
  labels.classes = listed_names(options.classes, "`classes`");
  if (labels.targets.size() > 1) labels.targets.clear();
  return with_labels(std::move(network), std::move(labels));
}

Network with_one_step(const Network& network) {
  const FlatNetwork& flat = network.flat();
  Shape input = flat.layer_shapes[0];
  if (input.steps <= 1) return network;
  input.steps = 1;
  std::vector<Layer> layers = flat.layers;
  for (Layer& layer : layers) {
    if (layer.kind == LayerKind::state) layer.steps = 1;
  }
  Network step(input, std::move(layers), flat.weights, flat.precision);
  // The names of a window's columns say nothing of a step's.
  const Labels& own = network.labels();
  Labels labels{.classes = own.classes};
  if (own.inputs.size() == step.inputs()) labels.inputs = own.inputs;
  if (!own.classes.empty() || own.targets.size() == step.outputs()) labels.targets = own.targets;
  step.set_labels(std::move(labels));
  return step;
}

}  // namespace flatnet::table
