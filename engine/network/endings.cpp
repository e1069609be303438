#include "network/endings.hpp"

#include <set>

#include <array>
#include "core/basics.hpp"
#include "core/fail.hpp"
#include "expr/activation.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

std::vector<Layer> with_probabilities(std::vector<Layer> layers, Loss loss) {
  Layer last{.kind = LayerKind::softmax, .sources = {layers.size() - 1}};
  if (loss == Loss::binary_cross_entropy) {
    last.kind = LayerKind::activation;
    last.activation = "sigmoid";
  }
  layers.push_back(last);
  return layers;
}

bool passes_values_on(LayerKind kind) {
  return type_of(kind).effect == Effect::moves || type_of(kind).effect == Effect::pools;
}

/// Returns the layers with a final `last` moved before the softmax that it reads. That changes no output, and
/// lets a cross-entropy reach the logits.
std::vector<Layer> with_softmax_last(std::vector<Layer> layers) {
  const std::size_t before = layers.size() - 2;
  if (layers.back().kind == LayerKind::last_step && layers.back().sources[0] == before &&
      is_softmax(layers[before].kind) && std::ranges::count(layers, before, &Layer::next) == 0) {
    std::swap(layers[before], layers.back());
    std::swap(layers[before].sources, layers.back().sources);
  }
  return layers;
}

Ending own_ending(const Layer& layer) {
  if (is_softmax(layer.kind)) return layer.kind == LayerKind::softmax ? Ending::softmax : Ending::log_softmax;
  if (layer.kind == LayerKind::formula) {
    // Logits stay logits when they are centred, scaled or masked by other layers.
    using enum expr::Op;
    constexpr std::array joins{add, subtract, multiply, divide, select};
    const expr::Op last = expr::compile(layer.formula, layer.names).nodes.back().op;
    return std::ranges::count(joins, last) > 0 ? Ending::linear : Ending::other;
  }
  if (!has_activation(layer.kind))
    return type_of(layer.kind).effect == Effect::other ? Ending::other : Ending::linear;
  const expr::Program formula = expr::compile(layer.activation);
  if (formula.is(expr::Op::sigmoid)) return Ending::sigmoid;
  return formula.is_identity() ? Ending::linear : Ending::other;
}

}  // namespace

Ending ending_of(const FlatNetwork& network) {
  const std::vector<Layer>& layers = network.layers;
  const Layer* last = &layers.back();
  bool pooled = false;
  for (; passes_values_on(last->kind); last = &layers[last->sources[0]])
    pooled |= type_of(last->kind).effect == Effect::pools;
  const Ending ending = own_ending(*last);
  // Pooled sigmoids are still probabilities. Anything else that is pooled serves as logits.
  return pooled && ending != Ending::sigmoid ? Ending::linear : ending;
}

Loss resolve_loss(const FlatNetwork& network, Loss loss) {
  const Layer last = network.layers.back().kind == LayerKind::last_step
                         ? with_softmax_last(network.layers).back()
                         : network.layers.back();
  const bool is_flat = network.layer_shapes.back().pixels() == 1;
  const bool softmax = is_softmax(last.kind) && last.axis == Axis::channels && is_flat;
  if (loss == Loss::automatic) loss = softmax ? Loss::cross_entropy : Loss::mean_squared;
  if (loss == Loss::cross_entropy && !softmax && (!is_flat || ending_of(network) != Ending::linear)) {
    fail(
        "cross-entropy needs a network that ends in a softmax or the logits of a flat row, not in a {} layer "
        "of shape {}",
        to_string(last.kind), to_string(network.layer_shapes.back()));
  }
  if (loss == Loss::cross_entropy && network.layer_shapes.back().channels == 1)
    fail("a softmax of 1 output is always 1: use 2 outputs, or a sigmoid with binary cross-entropy");
  if (loss == Loss::binary_cross_entropy && own_ending(last) != Ending::sigmoid &&
      ending_of(network) != Ending::linear)
    fail("binary cross-entropy needs a network whose last layer has the sigmoid activation, or none");
  return loss;
}

FlatNetwork seen_by_loss(const FlatNetwork& network, Loss loss) {
  const bool on_logits = (loss == Loss::cross_entropy || loss == Loss::binary_cross_entropy) &&
                         ending_of(network) == Ending::linear;
  std::vector<Layer> layers = on_logits ? with_probabilities(network.layers, loss) : network.layers;
  if (loss == Loss::cross_entropy) layers = with_softmax_last(std::move(layers));
  if (layers != network.layers) return flatten(network.layer_shapes[0], std::move(layers), network.precision);
  // A stream's network has delays over its rows, which `flatten` would refuse.
  return without_weights(network);
}

Network with_sigmoid(const Network& network) {
  const FlatNetwork& flat = network.flat();
  Network changed(flat.layer_shapes[0], with_probabilities(flat.layers, Loss::binary_cross_entropy),
                  flat.weights, flat.precision);
  changed.set_labels(network.labels());
  changed.set_unknowns(network.unknowns());
  changed.set_input_range(network.input_range());
  changed.set_origin(network.origin());
  return changed;
}

Network with_labels(Network network, Labels labels) {
  std::set<std::string_view> seen;
  for (const std::string& name : labels.classes) {
    if (name.empty()) fail("a class has an empty name");
    if (!seen.insert(name).second) fail("two classes have the name {}", quote(name));
  }
  if (!labels.classes.empty() && network.labels().classes.empty() &&
      network.flat().layer_shapes.back().step().size() == 1 && ending_of(network) == Ending::linear)
    network = with_sigmoid(network);
  network.set_labels(std::move(labels));
  return network;
}

}  // namespace flatnet
