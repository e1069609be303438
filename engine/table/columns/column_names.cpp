#include "table/columns/column_names.hpp"

#include <set>

#include "dataset/steps.hpp"
#include "network/features.hpp"
#include "table/columns/label_index.hpp"

namespace flatnet::table {

Labels column_names(const Samples& samples) {
  const DataFile& data = samples.data();
  const DataFile& file = samples.target_file();
  if (data.svmlight() != nullptr) return {.columns = data.svmlight()->column_labels()};
  const bool has_others = samples.input_columns().size() < data.columns();
  const bool named = data.has_cells() || (has_others && !data.is(ArrayFormat::egb));
  Labels labels;
  if (named) labels.inputs = data.names_of(samples.input_columns());
  if (data.has_header() ? has_others : named) labels.columns = data.names_of(data.all_but({}));
  // A target's position in a labels file would later be mistaken for a position in the data.
  if (&file == &data ? named : file.has_header()) labels.targets = file.names_of(samples.target_columns());
  return labels;
}

void name_columns(Network& network, const Samples& samples, const RunSettings& options) {
  Labels labels = network.labels();
  const bool would_lose_names = !samples.data().has_header() && !are_positions(labels.inputs);
  const bool has_names = !labels.inputs.empty() || !labels.targets.empty();
  if (samples.data().svmlight() != nullptr) {
    if (!has_names) labels.columns = column_names(samples).columns;
    if (labels.classes.empty() && network.outputs() > 1 && samples.target_columns().size() == 1 &&
        labels.targets.empty())
      labels.classes = numbered_classes(network.outputs());
    return network.set_labels(std::move(labels));
  }
  if (has_names && (options.target.empty() || would_lose_names)) return;
  Labels names = column_names(samples);
  // Names that repeat could not find their columns again.
  if (std::set(names.inputs.begin(), names.inputs.end()).size() < names.inputs.size()) return;
  if (samples.target_columns().size() == OutputSteps(network).count) labels.classes = classes_of(network);
  if (!labels.classes.empty() && names.targets.size() > 1) names.targets.clear();
  if (labels.classes.empty() && names.targets.size() != network.outputs()) names.targets.clear();
  if (!names.inputs.empty()) {
    auto name = names.inputs.begin();
    std::vector<std::string> inputs;
    for (const Feature& feature : features_of(labels, network.inputs()))
      inputs.insert(inputs.end(), feature.inputs, *name++);
    labels.inputs = std::move(inputs);
    labels.columns = std::move(names.columns);
  }
  labels.targets = std::move(names.targets);
  network.set_labels(std::move(labels));
}

}  // namespace flatnet::table
