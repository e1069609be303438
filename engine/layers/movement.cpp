// The layers that only move values.
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "layers/layer_type.hpp"

namespace flatnet::layer_types {
namespace {

Layouts in_same_order(LayerContext& own) { return {.planar = own.planar()}; }

Shape given_shape(const Layer& layer, std::span<const Shape> sources) {
  check_shape(layer.shape);
  if (layer.shape.steps > 0) fail("only LayerKind::split_steps makes a sequence");
  if (layer.shape.size() != sources[0].size())
    fail("cannot reshape {} to {}", to_string(sources[0]), to_string(layer.shape));
  return layer.shape;
}

Shape concatenated_shape(const Layer& /*layer*/, std::span<const Shape> sources) {
  Shape shape = sources[0];
  for (const Shape other : sources.subspan(1)) {
    if (other.height != shape.height || other.width != shape.width)
      fail("cannot join the shapes {} and {}", to_string(shape), to_string(other));
    shape.channels += other.channels;
  }
  return shape;
}

Layouts concat_graph(LayerContext& own) {
  std::vector<ir::Value> parts(own.layer.sources.size());
  for (std::size_t source = 0; source < parts.size(); ++source) parts[source] = own.interleaved(source);
  return {.interleaved = own.graph.concat(parts, own.shape.pixels())};
}

Shape selected_shape(const Layer& layer, std::span<const Shape> sources) {
  Shape shape = sources[0];
  std::size_t& side = side_of(shape, layer.axis);
  if (layer.places.empty()) fail("it selects no values");
  if (const std::size_t last = std::ranges::max(layer.places); last >= side)
    fail("it selects place {}, but the axis has only the places 0 to {}", last, side - 1);
  side = layer.places.size();
  return shape;
}

Layouts select_graph(LayerContext& own) {
  return {.interleaved = own.graph.select(own.interleaved(), view_along(own.source_shape(), own.layer.axis),
                                          own.layer.places)};
}

}  // namespace

LayerType input() {
  return {.name = "input", .least_sources = 0, .most_sources = 0, .graph = [](LayerContext& own) {
            const ir::Value row =
                own.graph.add(ir::Load{ir::Load::Port::inputs}, {}, own.network.layer_counts[0]);
            return Layouts{.planar = own.steps() > 0 ? own.graph.each_step(row, own.steps()) : row};
          }};
}

LayerType flatten() {
  return {.name = "flatten",
          .effect = Effect::moves,
          .shape = [](const Layer&, std::span<const Shape> sources) { return Shape{sources[0].size()}; },
          .graph = in_same_order};
}

LayerType reshape() {
  return {.name = "reshape",
          .attributes = {Attribute::shape},
          .effect = Effect::moves,
          .shape = given_shape,
          .graph = in_same_order};
}

LayerType rotate() {
  return {.name = "rotate",
          .effect = Effect::moves,
          .shape =
              [](const Layer&, std::span<const Shape> from) {
                return Shape{from[0].height, from[0].width, from[0].channels};
              },
          .graph = [](LayerContext& own) { return Layouts{.planar = own.interleaved()}; }};
}

LayerType concat() {
  return {.name = "concat",
          .least_sources = 2,
          .most_sources = limits::layers,
          .shape = concatenated_shape,
          .graph = concat_graph};
}

LayerType select() {
  return {.name = "select",
          .attributes = {Attribute::axis, Attribute::places},
          .effect = Effect::pools,
          .shape = selected_shape,
          .graph = select_graph};
}

}  // namespace flatnet::layer_types
