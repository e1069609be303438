#include <algorithm>
#include <cmath>

#include "core/random.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

/// He's variance for the rectifiers, LeCun's for SELU and Glorot's for the rest.
double weight_variance(const Layer& layer, const Geometry& geometry) {
  const std::string name = layer.activation.text.substr(0, layer.activation.text.find('('));
  const auto fan_in = static_cast<double>(geometry.fan_in());
  const auto fan_out = static_cast<double>(geometry.taps() * geometry.group_filters());
  if (name == "selu") return 1 / fan_in;
  constexpr std::array<std::string_view, 6> rectifiers{"relu", "leaky_relu", "elu",
                                                       "silu", "gelu",       "softplus"};
  return std::ranges::count(rectifiers, name) > 0 ? 2 / fan_in : 2 / (fan_in + fan_out);
}

}  // namespace

std::vector<double> initial_weights(const FlatNetwork& network, std::uint64_t seed) {
  std::vector<double> weights(network.weight_index.back());
  for (std::size_t index = 1; index < network.layers.size(); ++index) {
    const Layer& layer = network.layers[index];
    const auto own = std::span(weights).subspan(
        network.weight_index[index], network.weight_index[index + 1] - network.weight_index[index]);
    if (!has_matrix(layer.kind)) {
      const std::size_t half = own.size() / 2;
      std::ranges::fill(layer.kind == LayerKind::scaling ? own.last(half) : own.first(half), 1.0);
      continue;
    }
    const Geometry geometry = geometry_of(layer, network.layer_shapes[layer.sources[0]]);
    const double bound = std::sqrt(3 * weight_variance(layer, geometry));
    const std::uint64_t key = random::key(seed, random::Stream::weights, index);
    for (std::size_t i = 0; i < geometry.fan_in() * geometry.filters; ++i) {
      own[i] = bound * (2 * random::uniform(key, i) - 1);
    }
  }
  return weights;
}

}  // namespace flatnet
