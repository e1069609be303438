#include "endings.hpp"

#include <set>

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

bool passes_values_on(LayerKind kind) {
  return kind == LayerKind::flatten || kind == LayerKind::reshape || kind == LayerKind::rotate ||
         kind == LayerKind::dropout;
}

Ending own_ending(const Layer& layer) {
  if (is_softmax(layer.kind)) return layer.kind == LayerKind::softmax ? Ending::softmax : Ending::log_softmax;
  if (!has_activation(layer.kind)) return layer.kind == LayerKind::scaling ? Ending::other : Ending::linear;
  const expr::Program formula = expr::compile(layer.activation).forward;
  if (formula.is(expr::Op::sigmoid)) return Ending::sigmoid;
  return formula.is_identity() ? Ending::linear : Ending::other;
}

}  // namespace

Ending ending_of(const Network& network) {
  const std::vector<Layer>& layers = network.flat().layers;
  const Layer* last = &layers.back();
  bool pooled = false;
  for (; passes_values_on(last->kind) || is_pool(last->kind); last = &layers[last->sources[0]])
    pooled |= is_pool(last->kind);
  const Ending ending = own_ending(*last);
  // Pooled sigmoids are still probabilities. Anything else that is pooled serves as logits.
  return pooled && ending != Ending::sigmoid ? Ending::linear : ending;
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

Network with_labels(Network network, Labels labels) {
  std::set<std::string_view> seen;
  for (const std::string& name : labels.classes) {
    if (name.empty()) fail("a class has an empty name");
    if (!seen.insert(name).second) fail("two classes have the name {}", quote(name));
  }
  if (!labels.classes.empty() && network.labels().classes.empty() && network.outputs() == 1 &&
      ending_of(network) == Ending::linear)
    network = with_probabilities(network, true);
  network.set_labels(std::move(labels));
  return network;
}

}  // namespace flatnet::cli
