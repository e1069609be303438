// The layers that compute each element from the same element of their sources.
#include <cmath>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "expr/activation.hpp"
#include "layers/layer_type.hpp"

namespace flatnet::layer_types {
namespace {

Shape common_shape(const Layer& /*layer*/, std::span<const Shape> sources) {
  for (const Shape other : sources) {
    if (other != sources[0])
      fail("cannot join the shapes {} and {}", to_string(sources[0]), to_string(other));
  }
  return sources[0];
}

Layouts fold_sources(LayerContext& own, std::string_view operation) {
  ir::Value result = own.interleaved();
  for (std::size_t source = 1; source < own.layer.sources.size(); ++source)
    result = own.graph.map(operation, {{"a", result}, {"b", own.interleaved(source)}});
  return {.interleaved = result};
}

Shape formula_shape(const Layer& layer, std::span<const Shape> sources) {
  if (layer.names.size() != sources.size())
    fail("it has {} names for {} layers", layer.names.size(), sources.size());
  expr::compile(layer.formula, layer.names);
  Shape whole = sources[0];
  for (Shape other : sources) {
    const Shape before = whole;
    for (const Axis axis : {Axis::channels, Axis::height, Axis::width}) {
      std::size_t& side = side_of(whole, axis);
      if (side == 1) side = side_of(other, axis);
      if (side_of(other, axis) != 1 && side_of(other, axis) != side)
        fail("cannot broadcast the shapes {} and {}: their sides must be equal or 1", to_string(before),
             to_string(other));
    }
  }
  return whole;
}

/// Broadcasts an interleaved value along its axes of length 1. Neighbouring axes share one broadcast.
ir::Value repeated(ir::Graph& graph, ir::Value x, Shape from, Shape to) {
  std::size_t inner = 1;
  std::size_t copies = 1;
  for (const Axis axis : {Axis::channels, Axis::width, Axis::height}) {
    if (side_of(from, axis) == 1) {
      copies *= side_of(to, axis);
      continue;
    }
    x = graph.broadcast(x, {graph.width(x) / inner, copies, inner});
    inner *= std::exchange(copies, 1) * side_of(to, axis);
  }
  return graph.broadcast(x, {1, copies, inner});
}

Layouts formula_graph(LayerContext& own) {
  std::vector<ir::Value> operands(own.layer.sources.size());
  for (std::size_t source = 0; source < operands.size(); ++source)
    operands[source] = repeated(own.graph, own.interleaved(source), own.source_shape(source), own.shape);
  return {.interleaved = own.graph.map(expr::compile(own.layer.formula, own.layer.names), operands)};
}

Shape dropout_shape(const Layer& layer, std::span<const Shape> sources) {
  if (std::isnan(layer.rate) || layer.rate < 0 || layer.rate >= 1)
    fail("the rate is {}; it must be at least 0 and below 1", layer.rate);
  return sources[0];
}

Layouts dropout_graph(LayerContext& own) {
  if (!own.drops) return own.earlier[own.layer.sources[0]];
  const ir::Value x = own.interleaved();
  const ir::Mask mask{own.index, own.layer.rate, std::max<std::size_t>(1, own.steps()) * own.shape.pixels(),
                      own.shape.channels};
  const ir::Value factors = own.graph.add(mask, {}, mask.pixels * mask.channels);
  return {.interleaved = own.graph.map(
              "x * mask",
              {{"x", x}, {"mask", own.steps() > 0 ? own.graph.each_step(factors, own.steps()) : factors}})};
}

}  // namespace

LayerType activation() {
  return {.name = "activation", .attributes = {Attribute::activation}, .graph = [](LayerContext& own) {
            return Layouts{.interleaved = own.interleaved()};
          }};
}

LayerType add() {
  return {.name = "add",
          .least_sources = 2,
          .most_sources = limits::layers,
          .shape = common_shape,
          .graph = [](LayerContext& own) { return fold_sources(own, "a + b"); }};
}

LayerType multiply() {
  return {.name = "multiply",
          .least_sources = 2,
          .most_sources = limits::layers,
          .shape = common_shape,
          .graph = [](LayerContext& own) { return fold_sources(own, "a * b"); }};
}

LayerType formula() {
  return {.name = "formula",
          .attributes = {Attribute::formula},
          .effect = Effect::other,
          .most_sources = limits::map_operands,
          .shape = formula_shape,
          .graph = formula_graph};
}

LayerType dropout() {
  return {.name = "dropout",
          .attributes = {Attribute::rate},
          .effect = Effect::moves,
          .shape = dropout_shape,
          .graph = dropout_graph};
}

}  // namespace flatnet::layer_types
