#include "table/model/load_model.hpp"

#include "formats/dates.hpp"
#include "formats/records.hpp"
#include "network/endings.hpp"

namespace flatnet::table {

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
  if (options.classes.empty()) return network;
  const Records names(options.classes, ',', 1);
  if (names.size() != 1)
    fail<UsageError>("`classes` is {}; it must list names, with commas between", quote(options.classes));
  Labels labels = network.labels();
  labels.classes.clear();
  for (std::size_t i = 0; i < names.width(0); ++i) labels.classes.emplace_back(names.field(0, i));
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
  Labels labels{.classes = network.labels().classes};
  if (!labels.classes.empty() || step.outputs() == network.outputs())
    labels.targets = network.labels().targets;
  step.set_labels(std::move(labels));
  return step;
}

}  // namespace flatnet::table
