#include "network/layers.hpp"

#include <algorithm>
#include <cmath>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "expr/activation.hpp"

namespace flatnet {
namespace {

void check_sources(const Layer& layer, std::size_t index) {
  if (layer.kind == LayerKind::input) fail("only layer 0 can be the input");
  const bool several = joins(layer.kind);
  const std::size_t count = layer.sources.size();
  if (several ? count < 2 || count > limits::layers : count != 1) {
    fail("it reads {} layers, and needs {}", count, several ? fmt::format("2 to {}", limits::layers) : "1");
  }
  for (const std::size_t source : layer.sources) {
    if (source >= index) fail("it reads layer {}, which does not come before it", source);
  }
}

Shape joined_shape(const Layer& layer, std::span<const Shape> earlier) {
  Shape shape = earlier[layer.sources[0]];
  for (const std::size_t source : std::span(layer.sources).subspan(1)) {
    const Shape other = earlier[source];
    const bool fits = layer.kind != LayerKind::concat
                          ? other == shape
                          : other.height == shape.height && other.width == shape.width;
    if (!fits) fail("cannot join the shapes {} and {}", to_string(shape), to_string(other));
    if (layer.kind == LayerKind::concat) shape.channels += other.channels;
  }
  return shape;
}

Shape output_shape(const Layer& layer, std::span<const Shape> earlier) {
  const Shape input = earlier[layer.sources[0]];
  if (has_activation(layer.kind)) {
    if (layer.activation.text == "softmax") fail("softmax is a layer of its own, LayerKind::softmax");
    expr::compile(layer.activation);
  }
  if (has_matrix(layer.kind) && layer.units == 0) fail("it needs at least 1 unit");
  if (has_matrix(layer.kind) || is_pool(layer.kind)) return geometry_of(layer, input).output();
  if (joins(layer.kind)) return joined_shape(layer, earlier);
  if (layer.kind == LayerKind::flatten) return {input.size()};
  if (layer.kind == LayerKind::rotate) return {input.height, input.width, input.channels};
  if (layer.kind == LayerKind::reshape) {
    check_shape(layer.shape);
    if (layer.shape.size() != input.size())
      fail("cannot reshape {} to {}", to_string(input), to_string(layer.shape));
    return layer.shape;
  }
  if (layer.kind == LayerKind::dropout && (std::isnan(layer.rate) || layer.rate < 0 || layer.rate >= 1)) {
    fail("the rate is {}; it must be at least 0 and below 1", layer.rate);
  }
  if (layer.kind == LayerKind::layer_norm && (!std::isfinite(layer.epsilon) || layer.epsilon <= 0)) {
    fail("epsilon is {}; it must be above 0", layer.epsilon);
  }
  return input;
}

std::size_t weight_count(const Layer& layer, Shape input) {
  if (has_matrix(layer.kind)) {
    return saturating_product({geometry_of(layer, input).fan_in() + (layer.bias ? 1 : 0), layer.units});
  }
  const bool per_channel = layer.kind == LayerKind::scaling || layer.kind == LayerKind::scale_shift ||
                           layer.kind == LayerKind::layer_norm;
  return per_channel ? 2 * input.channels : 0;
}

void append_layer(FlatNetwork& network, const Layer& layer) {
  const Shape shape = infer_shape(layer, network.layer_shapes);
  std::size_t fed = 0;
  for (const std::size_t source : layer.sources) fed += network.layer_counts[source];
  const std::size_t weights = weight_count(layer, network.layer_shapes[layer.sources[0]]);
  const std::size_t index = network.layer_shapes.size();
  if (weights > limits::weights - network.weight_index.back()) {
    fail("layer {} ({}) takes the network past the limit of {} weights", index, to_string(layer.kind),
         limits::weights);
  }
  if (std::max(fed, network.layer_index.back() + shape.size()) > limits::network_values) {
    fail("layer {} ({}) takes the network past the limit of {} values a row", index, to_string(layer.kind),
         limits::network_values);
  }
  network.layer_shapes.push_back(shape);
  network.layer_counts.push_back(static_cast<std::uint32_t>(shape.size()));
  network.layer_feed_counts.push_back(static_cast<std::uint32_t>(fed));
  network.layer_index.push_back(network.layer_index.back() + network.layer_counts.back());
  network.weight_index.push_back(network.weight_index.back() + static_cast<std::uint32_t>(weights));
}

void check_topology(const std::vector<Layer>& layers) {
  std::vector<bool> read(layers.size());
  for (const Layer& layer : layers) {
    for (const std::size_t source : layer.sources) read[source] = true;
  }
  for (std::size_t index = 0; index + 1 < layers.size(); ++index) {
    if (!read[index])
      fail("layer {} ({}) leads nowhere: no later layer reads it", index, to_string(layers[index].kind));
    if (layers[index].kind == LayerKind::scaling && index != 1) {
      fail("layer {} (scaling) must come straight after the input or be the last layer", index);
    }
  }
}

}  // namespace

Shape infer_shape(const Layer& layer, std::span<const Shape> earlier) {
  const DefaultVectorFloats floats;
  const std::size_t index = earlier.size();
  try {
    if (index >= limits::layers) fail("a network has at most {} layers", limits::layers);
    check_sources(layer, index);
    const Shape shape = output_shape(layer, earlier);
    check_shape(shape);
    return shape;
  } catch (const Error& error) {
    fail("layer {} ({}): {}", index, to_string(layer.kind), error.what());
  }
}

Geometry geometry_of(const Layer& layer, Shape input) {
  if (layer.kind == LayerKind::dense) return {.channels = input.size(), .filters = layer.units};
  if (is_pool(layer.kind)) return pool_geometry(input, layer.window);
  return convolution_geometry(input, layer.units, layer.window, layer.groups);
}

FlatNetwork flatten(Shape input, std::vector<Layer> layers, DType precision) {
  check_shape(input);
  if (layers.empty() || layers[0].kind != LayerKind::input || !layers[0].sources.empty()) {
    fail("layer 0 must be the input");
  }
  if (layers.size() == 1) fail("a network needs a layer after the input");
  const auto inputs = static_cast<std::uint32_t>(input.size());
  FlatNetwork network{precision, {}, {input}, {inputs}, {0}, {0, inputs}, {0, 0}, {}};
  for (const Layer& layer : std::span(layers).subspan(1)) append_layer(network, layer);
  check_topology(layers);
  network.layers = std::move(layers);
  return network;
}

void require_finite_weights(const FlatNetwork& network) {
  if (!std::ranges::all_of(network.weights, [](double weight) { return std::isfinite(weight); }))
    fail("a weight is NaN or infinite");
}

bool has_output_scaling(const FlatNetwork& network) {
  return network.layers.size() > 2 && network.layers.back().kind == LayerKind::scaling;
}

Range trainable_weights(const FlatNetwork& network) {
  const std::size_t first = network.layers[1].kind == LayerKind::scaling ? 2 : 1;
  const std::size_t end = network.layers.size() - (has_output_scaling(network) ? 1 : 0);
  return {network.weight_index[first], network.weight_index[end] - network.weight_index[first]};
}

double product_flops(const FlatNetwork& network, bool training) {
  double flops = 0;
  for (const Layer& layer : network.layers) {
    if (!has_matrix(layer.kind)) continue;
    const Geometry geometry = geometry_of(layer, network.layer_shapes[layer.sources[0]]);
    const double passes = flops == 0 ? 2 : 3;
    flops += (training ? passes : 1) * 2 * static_cast<double>(geometry.output().size()) *
             static_cast<double>(geometry.fan_in());
  }
  return flops;
}

}  // namespace flatnet
