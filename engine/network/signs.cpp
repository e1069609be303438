#include "network/signs.hpp"

#include <algorithm>

#include "network/layers.hpp"

namespace flatnet {
namespace {

using expr::Sign;

Sign output_sign(const Layer& layer, Sign sources) {
  switch (layer.kind) {
    case LayerKind::dense:
    case LayerKind::convolution: return expr::sign_of(layer.activation, Sign::any);
    case LayerKind::activation: return expr::sign_of(layer.activation, sources);
    case LayerKind::softmax: return Sign::never_negative;
    case LayerKind::multiply:
      return layer.sources.size() == 2 && layer.sources[0] == layer.sources[1] ? Sign::never_negative
                                                                               : sources;
    case LayerKind::add:
    case LayerKind::concat:
    case LayerKind::dropout:
    case LayerKind::flatten:
    case LayerKind::reshape:
    case LayerKind::rotate:
    case LayerKind::max_pool:
    case LayerKind::average_pool: return sources;
    case LayerKind::input:
    case LayerKind::scaling:
    case LayerKind::scale_shift:
    case LayerKind::layer_norm:
    case LayerKind::log_softmax: break;
  }
  return Sign::any;
}

}  // namespace

std::vector<Sign> activation_input_signs(const FlatNetwork& network) {
  std::vector<Sign> inputs(network.layers.size(), Sign::any);
  if (std::ranges::count(network.layers, LayerKind::activation, &Layer::kind) == 0) return inputs;
  std::vector<Sign> outputs = inputs;
  for (std::size_t index = 1; index < network.layers.size(); ++index) {
    const Layer& layer = network.layers[index];
    const bool any =
        std::ranges::any_of(layer.sources, [&](std::size_t each) { return outputs[each] == Sign::any; });
    const Sign sources = any ? Sign::any : Sign::never_negative;
    if (layer.kind == LayerKind::activation) inputs[index] = sources;
    outputs[index] = output_sign(layer, sources);
  }
  return inputs;
}

}  // namespace flatnet
