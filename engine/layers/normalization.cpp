// The layers that scale each channel by weights of its own, perhaps after normalising the row.
#include <cmath>

#include "core/fail.hpp"
#include "layers/layer_type.hpp"

namespace flatnet::layer_types {
namespace {

std::size_t two_for_each_channel(const Layer& /*layer*/, Shape from) { return 2 * from.channels; }

void start_factors(const LayerStart& start) {
  std::ranges::fill(start.weights.first(start.input.channels), 1.0);
}

Layouts scaled_and_shifted(LayerContext& own, ir::Value x) {
  const ir::Value y = own.graph.map(
      "x * factor + shift",
      {{"x", x}, {"factor", own.per_channel(0)}, {"shift", own.per_channel(own.shape.channels)}});
  return {.interleaved = y};
}

Shape normalized_shape(const Layer& layer, std::span<const Shape> sources) {
  if (!std::isfinite(layer.epsilon) || layer.epsilon <= 0)
    fail("epsilon is {}; it must be above 0", layer.epsilon);
  return sources[0];
}

/// Divides a row by the root of its mean square. The root and its reciprocal are separate nodes. As one node,
/// their slope would have the root's cube in its denominator, and would underflow for a row of large values.
ir::Value to_unit_spread(ir::Graph& graph, ir::Value x, double epsilon) {
  const ir::AxisView row{1, graph.width(x)};
  const ir::Value squares = graph.sum(graph.map("x * x", {{"x", x}}), row);
  const ir::Value spread = graph.map("sqrt(squares / count + epsilon)", {{"squares", squares}},
                                     {{"count", static_cast<double>(row.length)}, {"epsilon", epsilon}});
  const ir::Value factor = graph.map("1 / spread", {{"spread", spread}});
  return graph.map("x * factor", {{"x", x}, {"factor", graph.broadcast(factor, row)}});
}

Layouts layer_norm_graph(LayerContext& own) {
  ir::Graph& graph = own.graph;
  const ir::AxisView row{1, own.shape.size()};
  const ir::Value x = own.interleaved();
  // The first value is subtracted first, so that a row with a large mean loses no digits.
  const ir::Value origin = graph.detach(graph.slice(x, row, {0, 1}));
  const ir::Value near = graph.map("x - origin", {{"x", x}, {"origin", graph.broadcast(origin, row)}});
  const ir::Value mean =
      graph.map("sum / count", {{"sum", graph.sum(near, row)}}, {{"count", static_cast<double>(row.length)}});
  const ir::Value centred = graph.map("near - mean", {{"near", near}, {"mean", graph.broadcast(mean, row)}});
  return scaled_and_shifted(own, to_unit_spread(graph, centred, own.layer.epsilon));
}

Layouts rms_norm_graph(LayerContext& own) {
  const ir::Value x = to_unit_spread(own.graph, own.interleaved(), own.layer.epsilon);
  return {.interleaved = own.graph.map("x * factor", {{"x", x}, {"factor", own.per_channel(0)}})};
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
      .weight_count = two_for_each_channel,
      .start =
          [](const LayerStart& start) { std::ranges::fill(start.weights.last(start.input.channels), 1.0); },
      .trainable = false,
      .graph = scaling_graph};
}

LayerType scale_shift() {
  return {.name = "scale_shift",
          .weight_count = two_for_each_channel,
          .start = start_factors,
          .graph = [](LayerContext& own) { return scaled_and_shifted(own, own.interleaved()); }};
}

LayerType layer_norm() {
  return {.name = "layer_norm",
          .attributes = {Attribute::epsilon},
          .shape = normalized_shape,
          .weight_count = two_for_each_channel,
          .start = start_factors,
          .graph = layer_norm_graph};
}

LayerType rms_norm() {
  return {.name = "rms_norm",
          .attributes = {Attribute::epsilon},
          .shape = normalized_shape,
          .weight_count = [](const Layer&, Shape from) { return from.channels; },
          .start = start_factors,
          .graph = rms_norm_graph};
}

}  // namespace flatnet::layer_types
