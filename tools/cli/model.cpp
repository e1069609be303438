#include "model.hpp"

#include "commands.hpp"
#include "core/fail.hpp"
#include "expr/activation.hpp"
#include "network/layers.hpp"

namespace flatnet::cli {
namespace {

Network with_layers(const Network& network, std::vector<Layer> layers) {
  Network changed(network.flat().layer_shapes[0], std::move(layers), network.flat().weights,
                  network.precision());
  changed.set_labels(network.labels());
  return changed;
}

}  // namespace

Ending ending_of(const Network& network) {
  const Layer& last = network.flat().layers.back();
  if (is_softmax(last.kind)) return last.kind == LayerKind::softmax ? Ending::softmax : Ending::log_softmax;
  if (!has_activation(last.kind)) return last.kind == LayerKind::scaling ? Ending::other : Ending::linear;
  const expr::Program formula = expr::compile(last.activation).forward;
  if (formula.is(expr::Op::sigmoid)) return Ending::sigmoid;
  return formula.is_identity() ? Ending::linear : Ending::other;
}

Network with_probabilities(const Network& network, bool independent) {
  std::vector<Layer> layers = network.flat().layers;
  Layer last{.kind = independent ? LayerKind::activation : LayerKind::softmax,
             .sources = {layers.size() - 1}};
  if (independent) last.activation = "sigmoid";
  layers.push_back(last);
  return with_layers(network, std::move(layers));
}

Network without_probabilities(const Network& network) {
  std::vector<Layer> layers = network.flat().layers;
  layers.pop_back();
  return with_layers(network, std::move(layers));
}

Network load_model(const std::string& path, const Options& options) {
  Network network = load(path);
  if (options.precision) network.set_precision(*options.precision);
  if (options.classes.empty()) return network;
  Labels labels = network.labels();
  // A single output stands for the second class above 0.5, but a logit does so above 0.
  if (labels.classes.empty() && network.outputs() == 1 && ending_of(network) == Ending::linear)
    network = with_probabilities(network, true);
  const Records names(options.classes, ',', 1);
  if (names.size() != 1)
    fail<UsageError>("--classes is {}; it must list names, with commas between", quote(options.classes));
  labels.classes.clear();
  for (std::size_t i = 0; i < names.width(0); ++i) labels.classes.emplace_back(names.field(0, i));
  if (labels.targets.size() > 1) labels.targets.clear();
  network.set_labels(std::move(labels));
  return network;
}

void convert(const Options& options) {
  check_output(options.output, {options.model});
  save(load_model(options.model, options), options.output);
}

}  // namespace flatnet::cli
