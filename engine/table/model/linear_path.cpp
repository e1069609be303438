#include "table/model/linear_path.hpp"

#include <algorithm>

#include "dataset/classes.hpp"
#include "dataset/row_weights.hpp"
#include "flatnet/evaluator.hpp"

namespace flatnet::table {
namespace {

/// The path is the last dense layer.
std::size_t path_layer(const Network& network) {
  std::size_t layer = network.flat().layers.size() - 1;
  while (network.flat().layers[layer].kind != LayerKind::dense) --layer;
  return layer;
}

Ridge ridge_of_path(const Network& network, const NetworkFactory::Statistics& statistics, Dataset data,
                    std::span<const double> class_weights, std::size_t most_values) {
  const std::vector<bool> kept = thinned(std::vector(data.inputs.rows(), true),
                                         std::max<std::size_t>(2000, most_values / network.inputs()));
  std::vector<std::int64_t> rows;
  for (std::size_t row = 0; row < kept.size(); ++row) {
    if (kept[row]) rows.push_back(static_cast<std::int64_t>(row));
  }
  for (Tensor* part : {&data.inputs, &data.targets, &data.weights}) {
    if (part->defined()) *part = part->with_rows(rows);
  }
  const Network front =
      network.up_to(network.flat().layers[path_layer(network)].sources[0]).build({network.precision()});
  const Tensor inputs = Evaluator(front, Device::host()).run(data.inputs).to(DType::f64);
  // An embedding's features come first. They are yet to be learnt, so the path does not use them.
  const auto codes = static_cast<std::size_t>(
      std::ranges::count(network.labels().readings, Reading::Kind::code, &Reading::kind));
  if (inputs.columns() > network.inputs())
    ops::scale(0, inputs.view({}, {0, inputs.columns() + codes - network.inputs()}));
  Tensor targets = one_hot_rows(data.targets, network.outputs()).to(DType::f64);
  if (statistics.targets) {
    const auto row_of = [](const std::vector<double>& values) {
      return Tensor::from(values, {1, values.size()});
    };
    targets = ops::map(statistics.has_log_targets ? "(log(t) - mean) / spread" : "(t - mean) / spread",
                       {{"t", targets},
                        {"mean", row_of(statistics.targets->mean)},
                        {"spread", row_of(statistics.targets->spread)}});
  }
  return {inputs, targets, row_weights(data, class_weights, network.outputs()), !statistics.targets};
}

}  // namespace

LinearPath::LinearPath(const Network& network, const NetworkFactory::Statistics& statistics, Dataset data,
                       std::span<const double> class_weights, std::size_t most_values)
    : ridge_(ridge_of_path(network, statistics, std::move(data), class_weights, most_values)) {}

void LinearPath::fit(Network& network, double penalty) {
  const std::size_t layer = path_layer(network);
  network.set_layer_weights(layer, ridge_.solve(penalty));
  // Weight decay and the noise of small batches would spoil the exact solution.
  if (network.flat().layers[layer].sources[0] + 1 < layer) network.set_frozen({layer});
}

}  // namespace flatnet::table
