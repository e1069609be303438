#include "network/starts.hpp"

#include <array>
#include <cmath>

#include "core/random.hpp"
#include "expr/activation.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

/// A layer's matrix and its biases are drawn uniformly from minus to plus these bounds.
struct Bounds {
  double matrix = 0;
  double bias = 0;
};

/// Returns the ω of an activation sin(ω x), or 0 for any other activation.
double frequency_of(const Layer& layer) {
  if (!has_activation(layer.kind)) return 0;
  const expr::Program program = expr::compile(layer.activation);
  if (program.is(expr::Op::sin)) return 1;
  const std::vector<expr::Node>& nodes = program.nodes;
  if (nodes.size() != 4 || nodes[3].op != expr::Op::sin || nodes[2].op != expr::Op::multiply) return 0;
  return std::abs(nodes[nodes[0].op == expr::Op::constant ? 0 : 1].value);
}

Start suited_to(const Activation& activation) {
  const std::string name = activation.text.substr(0, activation.text.find('('));
  if (name == "selu") return Start::lecun;
  constexpr std::array<std::string_view, 6> rectifiers{"relu", "leaky_relu", "elu",
                                                       "silu", "gelu",       "softplus"};
  return std::ranges::count(rectifiers, name) > 0 ? Start::he : Start::glorot;
}

bool is_first_matrix(const FlatNetwork& network, std::size_t index) {
  do {
    index = network.layers[index].sources[0];
  } while (index > 0 && !has_matrix(network.layers[index].kind));
  return index == 0;
}

/// Returns a transposed convolution's taps along one axis, divided by those that reach a typical output.
double spread_of(const Slide& slide) {
  const auto taps = static_cast<double>(slide.taps);
  return taps / std::clamp(taps / static_cast<double>(slide.stride), 1.0, static_cast<double>(slide.input));
}

Bounds bounds_of(const FlatNetwork& network, std::size_t index, const Geometry& geometry, Start start) {
  const Layer& layer = network.layers[index];
  const auto fan_in =
      static_cast<double>(geometry.fan_in()) / (layer.kind == LayerKind::transposed_convolution
                                                    ? spread_of(geometry.down) * spread_of(geometry.across)
                                                    : 1);
  const auto fan_out = static_cast<double>(geometry.taps() * geometry.group_filters());
  // SIREN's initialisation keeps each sine's argument near a standard normal, and lets only the first layer
  // span several periods. A linear layer that follows a sine is initialised like a sine layer.
  const double frequency =
      frequency_of(layer.activation == Activation() ? network.layers[layer.sources[0]] : layer);
  if (start == Start::automatic && frequency > 0)
    return {is_first_matrix(network, index) ? 1 / fan_in : std::sqrt(6 / fan_in) / frequency,
            1 / std::sqrt(fan_in)};
  switch (start == Start::automatic ? suited_to(layer.activation) : start) {
    case Start::glorot: return {std::sqrt(3 * (2 / (fan_in + fan_out)))};
    case Start::he: return {std::sqrt(3 * (2 / fan_in))};
    case Start::lecun: return {std::sqrt(3 * (1 / fan_in))};
    case Start::automatic:
    case Start::zeros: break;
  }
  return {};
}

}  // namespace

std::vector<double> initial_weights(const FlatNetwork& network, std::uint64_t seed,
                                    std::span<const Start> starts) {
  std::vector<double> weights(network.weight_index.back());
  for (std::size_t index = 1; index < network.layers.size(); ++index) {
    const Layer& layer = network.layers[index];
    if (layer.tied != 0) continue;
    const Shape input = network.layer_shapes[layer.sources[0]].step();
    const std::span own =
        std::span(weights).subspan(network.weight_index[index], weights_of(network, index).count);
    const std::uint64_t key = random::key(seed, random::Stream::weights, index);
    type_of(layer.kind).start({layer, input, key, own});
    if (!has_matrix(layer.kind)) continue;
    const Geometry geometry = geometry_of(layer, input);
    const Bounds bounds = bounds_of(network, index, geometry, starts[index]);
    for (std::size_t i = 0; i < own.size(); ++i) {
      const double bound = i < geometry.fan_in() * geometry.filters ? bounds.matrix : bounds.bias;
      if (bound > 0) own[i] = bound * (2 * random::uniform(key, i) - 1);
    }
    // Positive weights do not cancel, so each unit's weights start with a sum of about 1.
    for (std::size_t i = 0; layer.positive && bounds.matrix > 0 && i < geometry.fan_in() * geometry.filters;
         ++i)
      own[i] = 2 * random::uniform(key, i) / static_cast<double>(geometry.fan_in());
  }
  return weights;
}

}  // namespace flatnet
