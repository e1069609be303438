#include "network/layers.hpp"

#include <algorithm>
#include <cmath>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "expr/activation.hpp"
#include "network/recurrences.hpp"

namespace flatnet {
namespace {

void check_sources(const Layer& layer, std::size_t index) {
  if (layer.kind == LayerKind::input) fail("only layer 0 can be the input");
  const LayerType& type = type_of(layer.kind);
  const std::size_t count = layer.sources.size();
  if (count < type.least_sources || count > type.most_sources) {
    fail("it reads {} layers, and needs {}{}", count, type.least_sources,
         type.most_sources > 1 ? fmt::format(" to {}", type.most_sources) : "");
  }
  for (const std::size_t source : layer.sources) {
    if (source >= index) fail("it reads layer {}, which does not come before it", source);
  }
}

Shape output_shape(const Layer& layer, std::span<const Shape> earlier) {
  if (layer.positive && !has_matrix(layer.kind)) fail("only a dense or convolution layer can be positive");
  if (has_activation(layer.kind)) {
    if (layer.activation.text == "softmax") fail("softmax is a layer of its own, LayerKind::softmax");
    expr::compile(layer.activation);
  }
  std::vector<Shape> sources(layer.sources.size());
  std::ranges::transform(layer.sources, sources.begin(), [&](std::size_t source) { return earlier[source]; });
  if (type_of(layer.kind).crosses_steps) return type_of(layer.kind).shape(layer, sources);
  const std::size_t steps = std::ranges::max(sources, {}, &Shape::steps).steps;
  if (steps > 0 && layer.kind == LayerKind::hash_grid)
    fail("a hash grid cannot be applied to each step of a sequence");
  for (Shape& source : sources) {
    if (source.steps != 0 && source.steps != steps)
      fail("cannot join sequences of {} and {} steps", source.steps, steps);
    source = source.step();
  }
  Shape shape = type_of(layer.kind).shape(layer, sources);
  shape.steps = steps;
  return shape;
}

/// Returns how many of a layer's first weights must not be negative.
std::size_t positive_count(const FlatNetwork& network, std::size_t index) {
  const Layer& layer = network.layers[index];
  if (!layer.positive || layer.tied != 0) return 0;
  return weights_of(network, index).count - (layer.bias ? layer.units : 0);
}

void append_layer(FlatNetwork& network, const Layer& layer) {
  const Shape shape = infer_shape(layer, network.layer_shapes);
  std::size_t fed = 0;
  for (const std::size_t source : layer.sources) fed += network.layer_counts[source];
  const std::size_t weights =
      layer.tied != 0 ? 0 : type_of(layer.kind).weight_count(layer, network.layer_shapes[layer.sources[0]]);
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

/// A loss may leave out the last layer's activation, which must therefore be no part of a recurrence.
void check_recurrences(const std::vector<Layer>& layers, std::span<const Shape> shapes) {
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const std::size_t next = layers[index].next;
    if (layers[index].kind != LayerKind::state) continue;
    if (next <= index || next >= layers.size() - 1)
      fail("layer {} (state) remembers layer {}, which must come after it and before the last layer", index,
           next);
    if (shapes[next] != shapes[index])
      fail("layer {} (state) is {}, but remembers layer {}, which is {}", index, to_string(shapes[index]),
           next, to_string(shapes[next]));
  }
  if (std::ranges::count(layers, LayerKind::state, &Layer::kind) > 0) group_recurrences(layers, shapes);
}

/// Returns the operations of a layer that multiplies computed values, or 0 for any other layer.
double weightless_flops(const FlatNetwork& network, const Layer& layer) {
  const auto size_of_source = [&](std::size_t k) {
    return static_cast<double>(network.layer_counts[layer.sources[k]]);
  };
  if (layer.kind == LayerKind::matmul) return 2 * size_of_source(0) * static_cast<double>(layer.shape.width);
  if (layer.kind != LayerKind::attention) return 0;
  return 2 * static_cast<double>(network.layer_shapes[layer.sources[0]].steps) *
         (size_of_source(1) + size_of_source(2));
}

void check_topology(const std::vector<Layer>& layers) {
  std::vector<bool> read(layers.size());
  for (const Layer& layer : layers) {
    for (const std::size_t source : layer.sources) read[source] = true;
    if (layer.kind == LayerKind::state) read[layer.next] = true;
  }
  for (std::size_t index = 0; index + 1 < layers.size(); ++index) {
    if (!read[index])
      fail("layer {} ({}) leads nowhere: no later layer reads it", index, to_string(layers[index].kind));
  }
}

/// Returns the pixels at which a layer of this shape uses each of its weights.
std::size_t weighted_pixels(const FlatNetwork& network, const Layer& layer, Shape shape) {
  return (layer.kind == LayerKind::transposed_convolution ? network.layer_shapes[layer.sources[0]] : shape)
      .pixels();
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

FlatNetwork flatten(Shape input, std::vector<Layer> layers, DType precision) {
  check_shape(input);
  if (layers.empty() || layers[0].kind != LayerKind::input || !layers[0].sources.empty()) {
    fail("layer 0 must be the input");
  }
  if (layers.size() == 1) fail("a network needs a layer after the input");
  const auto inputs = static_cast<std::uint32_t>(input.size());
  FlatNetwork network{precision, {}, {input}, {inputs}, {0}, {0, inputs}, {0, 0}, {}};
  for (const Layer& layer : std::span(layers).subspan(1)) append_layer(network, layer);
  check_recurrences(layers, network.layer_shapes);
  check_topology(layers);
  network.layers = std::move(layers);
  for (std::size_t index = 0; index < network.layers.size(); ++index) {
    const std::size_t owner = network.layers[index].tied;
    if (owner != 0 && (owner >= index || !can_share_weights(network.layers[owner], network.layers[index],
                                                            network.layer_shapes)))
      fail("layer {} cannot use the weights of layer {}, which must be an earlier one like it", index, owner);
  }
  return network;
}

bool can_share_weights(const Layer& owner, Layer user, std::span<const Shape> shapes) {
  const LayerType& type = type_of(owner.kind);
  if (owner.tied != 0 || owner.kind != user.kind || !type.trainable || owner.sources.empty()) return false;
  const std::size_t count = type.weight_count(owner, shapes[owner.sources[0]]);
  if (count == 0 || count != type.weight_count(user, shapes[user.sources[0]])) return false;
  user.sources = owner.sources;
  user.activation = owner.activation;
  user.frozen = owner.frozen;
  user.tied = 0;
  return user == owner;
}

void require_finite_weights(const FlatNetwork& network) {
  if (!std::ranges::all_of(network.weights, [](double weight) { return std::isfinite(weight); }))
    fail("a weight is NaN or infinite");
}

bool has_output_scaling(const FlatNetwork& network) {
  return network.layers.size() > 2 && network.layers.back().kind == LayerKind::scaling &&
         (network.layer_shapes.back().steps == 0 || network.layer_shapes.back().pixels() == 1);
}

std::vector<Range> trainable_weights(const FlatNetwork& network, std::size_t unknowns) {
  std::vector<Range> ranges;
  const auto add = [&](Range own) {
    if (own.count == 0) return;
    if (ranges.empty() || ranges.back().start + ranges.back().count != own.start)
      ranges.push_back({own.start, 0});
    ranges.back().count += own.count;
  };
  for (std::size_t index = 0; index < network.layers.size(); ++index) {
    if (is_trained(network.layers[index])) add(weights_of(network, index));
  }
  add({network.weight_index.back(), unknowns});
  return ranges;
}

std::vector<Range> positive_weights(const FlatNetwork& network) {
  std::vector<Range> ranges;
  for (std::size_t index = 1; index < network.layers.size(); ++index) {
    if (const std::size_t count = positive_count(network, index);
        count > 0 && is_trained(network.layers[index]))
      ranges.push_back({network.weight_index[index], count});
  }
  return ranges;
}

void check_positive_weights(const FlatNetwork& network, std::size_t layer, std::span<const double> own) {
  for (const double weight : own.first(positive_count(network, layer))) {
    if (weight < 0) fail("layer {} is positive, so it cannot have the weight {}", layer, weight);
  }
}

void check_positive_weights(const FlatNetwork& network, std::span<const double> weights) {
  for (std::size_t layer = 1; layer < network.layers.size(); ++layer)
    check_positive_weights(network, layer, weights.subspan(network.weight_index[layer]));
}

std::vector<Range> lookup_weights(const FlatNetwork& network, bool sparse_rows) {
  std::vector<Range> lookups;
  for (std::size_t index = 1; index < network.layers.size(); ++index) {
    const Layer& layer = network.layers[index];
    if (layer.tied != 0) continue;
    if (type_of(layer.kind).is_lookup) lookups.push_back(weights_of(network, index));
    if (sparse_rows && takes_non_zeros(network, index))
      lookups.push_back({network.weight_index[index], network.layer_counts[0] * layer.units});
  }
  return lookups;
}

std::size_t total_count(std::span<const Range> ranges) {
  std::size_t count = 0;
  for (const Range range : ranges) count += range.count;
  return count;
}

std::size_t input_behind(const FlatNetwork& network, std::size_t layer, std::size_t place) {
  if (network.layer_shapes[layer].steps > 0) return none;
  for (; layer > 0; layer = network.layers[layer].sources[0]) {
    const Layer& own = network.layers[layer];
    const Shape source = network.layer_shapes[own.sources[0]];
    if (own.kind == LayerKind::select && source.pixels() == 1 && own.axis == Axis::channels) {
      place = own.places[place];
      continue;
    }
    const std::vector<std::size_t> passing =
        encoding_features(own) > 0 ? passing_places(own, source) : std::vector<std::size_t>();
    const std::size_t features = network.layer_counts[layer] - passing.size();
    if (place < features) return none;
    place = passing[place - features];
  }
  return place;
}

void check_layer_number(const FlatNetwork& network, std::size_t layer) {
  if (layer >= network.layers.size())
    fail("there is no layer {}; the last is {}", layer, network.layers.size() - 1);
}

double product_flops(const FlatNetwork& network, bool training) {
  double flops = 0;
  for (const Layer& layer : network.layers) {
    flops += (training ? 3 : 1) * weightless_flops(network, layer);
    if (!has_matrix(layer.kind)) continue;
    const Geometry geometry = geometry_of(layer, network.layer_shapes[layer.sources[0]]);
    const double passes = flops == 0 ? 2 : 3;
    flops += (training ? passes : 1) * 2 *
             static_cast<double>(geometry.filters * weighted_pixels(network, layer, geometry.output()) *
                                 std::max<std::size_t>(1, network.layer_shapes[layer.sources[0]].steps)) *
             static_cast<double>(geometry.fan_in());
  }
  return flops;
}

// A weight is used once for each pixel of its layer. Looking an element up takes about as long as a dot
// product of `lookup_depth` elements.
double weight_flops(const FlatNetwork& network, bool sparse_rows) {
  constexpr std::size_t lookup_depth = 64;
  double flops = 0;
  for (std::size_t layer = 1; layer < network.layers.size(); ++layer) {
    const Layer& own = network.layers[layer];
    const Shape shape = network.layer_shapes[layer];
    const bool looks_up = type_of(own.kind).is_lookup || (sparse_rows && takes_non_zeros(network, layer));
    const std::size_t weights =
        looks_up ? lookup_depth * shape.step().size()
                 : type_of(own.kind).weight_count(own, network.layer_shapes[own.sources[0]]);
    flops += weightless_flops(network, own);
    flops += 2 * static_cast<double>(weights * weighted_pixels(network, own, shape) *
                                     std::max<std::size_t>(1, shape.steps));
  }
  return flops;
}

}  // namespace flatnet
