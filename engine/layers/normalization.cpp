// The layers that scale each channel by weights of its own, and the normalisations, which may have their
// weights along another axis.
#include <cmath>

#include "core/fail.hpp"
#include "layers/layer_type.hpp"

namespace flatnet {
namespace {

Axis axis_of_weights(const Layer& layer) {
  return is_norm(layer.kind) ? layer.norm_axis.value_or(Axis::channels) : Axis::channels;
}

}  // namespace

std::size_t factor_count(const Layer& layer, Shape shape) { return side_of(shape, axis_of_weights(layer)); }

namespace layer_types {
namespace {

std::size_t two_for_each_factor(const Layer& layer, Shape from) { return 2 * factor_count(layer, from); }

void start_factors(const LayerStart& start) {
  std::ranges::fill(start.weights.first(factor_count(start.layer, start.input)), 1.0);
}

/// Returns the layer's first or second list of weights, repeated to fill an interleaved row.
ir::Value spread_weights(LayerContext& own, std::size_t list) {
  const ir::AxisView axis = view_along(own.shape, axis_of_weights(own.layer));
  const std::size_t width = axis.outer * axis.length;
  const ir::Parameter weights{{own.weights_start() + list * axis.length, axis.length}, own.trainable};
  return own.graph.broadcast(own.graph.add(weights, {}, width), {width, axis.inner, 1});
}

Layouts scaled_and_shifted(LayerContext& own, ir::Value x) {
  const ir::Value y =
      own.graph.map("x * factor + shift",
                    {{"x", x}, {"factor", spread_weights(own, 0)}, {"shift", spread_weights(own, 1)}});
  return {.interleaved = y};
}

Shape normalized_shape(const Layer& layer, std::span<const Shape> sources) {
  if (!std::isfinite(layer.epsilon) || layer.epsilon <= 0)
    fail("epsilon is {}; it must be above 0", layer.epsilon);
  view_along(sources[0], axis_of_weights(layer));
  return sources[0];
}

/// Returns the view whose slices a normalisation takes one by one.
ir::AxisView normalized_slices(const LayerContext& own) {
  const std::optional<Axis> axis = own.layer.norm_axis;
  return axis ? view_along(own.shape, *axis) : ir::AxisView{1, own.shape.size()};
}

/// Divides each slice by the root of its mean square. The root and its reciprocal are separate nodes. As one
/// node, their slope would have the root's cube in its denominator, and would underflow for large values.
ir::Value to_unit_spread(ir::Graph& graph, ir::Value x, ir::AxisView axis, double epsilon) {
  const ir::Value squares = graph.sum(graph.map("x * x", {{"x", x}}), axis);
  const ir::Value spread = graph.map("sqrt(squares / count + epsilon)", {{"squares", squares}},
                                     {{"count", static_cast<double>(axis.length)}, {"epsilon", epsilon}});
  const ir::Value factor = graph.map("1 / spread", {{"spread", spread}});
  return graph.map("x * factor", {{"x", x}, {"factor", graph.broadcast(factor, axis)}});
}

Layouts layer_norm_graph(LayerContext& own) {
  ir::Graph& graph = own.graph;
  const ir::AxisView axis = normalized_slices(own);
  const ir::Value x = own.interleaved();
  // The first value is subtracted first, so that a slice with a large mean loses no digits.
  const ir::Value origin = graph.detach(graph.slice(x, axis, {0, 1}));
  const ir::Value near = graph.map("x - origin", {{"x", x}, {"origin", graph.broadcast(origin, axis)}});
  const ir::Value mean = graph.map("sum / count", {{"sum", graph.sum(near, axis)}},
                                   {{"count", static_cast<double>(axis.length)}});
  const ir::Value centred = graph.map("near - mean", {{"near", near}, {"mean", graph.broadcast(mean, axis)}});
  return scaled_and_shifted(own, to_unit_spread(graph, centred, axis, own.layer.epsilon));
}

Layouts rms_norm_graph(LayerContext& own) {
  const ir::Value x = to_unit_spread(own.graph, own.interleaved(), normalized_slices(own), own.layer.epsilon);
  return {.interleaved = own.graph.map("x * factor", {{"x", x}, {"factor", spread_weights(own, 0)}})};
}

Layouts scaling_graph(LayerContext& own) {
  const ir::Value y =
      own.graph.map("(x - subtract) * multiply", {{"x", own.interleaved()},
                                                  {"subtract", own.per_channel(0)},
                                                  {"multiply", own.per_channel(own.shape.channels)}});
  return {.interleaved = y};
}

}  // namespace

LayerType scaling() {
  return {
      .name = "scaling",
      .effect = Effect::other,
      .weight_count = two_for_each_factor,
      .start =
          [](const LayerStart& start) { std::ranges::fill(start.weights.last(start.input.channels), 1.0); },
      .trainable = false,
      .graph = scaling_graph};
}

LayerType scale_shift() {
  return {.name = "scale_shift",
          .weight_count = two_for_each_factor,
          .start = start_factors,
          .graph = [](LayerContext& own) { return scaled_and_shifted(own, own.interleaved()); }};
}

LayerType layer_norm() {
  return {.name = "layer_norm",
          .attributes = {Attribute::epsilon, Attribute::norm_axis},
          .shape = normalized_shape,
          .weight_count = two_for_each_factor,
          .start = start_factors,
          .graph = layer_norm_graph};
}

LayerType rms_norm() {
  return {.name = "rms_norm",
          .attributes = {Attribute::epsilon, Attribute::norm_axis},
          .shape = normalized_shape,
          .weight_count = factor_count,
          .start = start_factors,
          .graph = rms_norm_graph};
}

}  // namespace layer_types
}  // namespace flatnet
