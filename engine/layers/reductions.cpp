// The layers that sum or compare along an axis.
#include "core/fail.hpp"
#include "layers/layer_type.hpp"

namespace flatnet {
namespace {

/// Subtracts each slice's maximum from the slice, so that no exponential overflows. The maximum cancels in a
/// softmax, so it needs no derivative.
ir::Value below_peak(ir::Graph& graph, ir::Value x, ir::AxisView axis) {
  const ir::Value peak = graph.detach(graph.reduce(ir::Reduction::Kind::max, x, axis));
  return graph.map("x - peak", {{"x", x}, {"peak", graph.broadcast(peak, axis)}});
}

Shape axis_shape(const Layer& layer, std::span<const Shape> sources) {
  view_along(sources[0], layer.axis);
  return sources[0];
}

Layouts softmax_graph(LayerContext& own) {
  ir::Graph& graph = own.graph;
  const ir::AxisView axis = view_along(own.shape, own.layer.axis);
  const ir::Value power = graph.map("exp(x)", {{"x", below_peak(graph, own.interleaved(), axis)}});
  return {.interleaved = graph.map(
              "power / total", {{"power", power}, {"total", graph.broadcast(graph.sum(power, axis), axis)}})};
}

Shape reduced_shape(const Layer& layer, std::span<const Shape> sources) {
  Shape shape = sources[0];
  side_of(shape, layer.axis) = 1;
  return shape;
}

Layouts reduce_graph(LayerContext& own) {
  ir::Graph& graph = own.graph;
  const ir::Value x = own.interleaved();
  const ir::AxisView axis = view_along(own.source_shape(), own.layer.axis);
  const auto negated = [&](ir::Value value) { return graph.map("-x", {{"x", value}}); };
  const auto count = static_cast<double>(axis.length);
  switch (own.layer.reduce) {
    case Reduce::sum: return {.interleaved = graph.sum(x, axis)};
    case Reduce::mean:
      return {.interleaved = graph.map("sum / count", {{"sum", graph.sum(x, axis)}}, {{"count", count}})};
    case Reduce::max: return {.interleaved = graph.reduce(ir::Reduction::Kind::max, x, axis)};
    case Reduce::min:
      return {.interleaved = negated(graph.reduce(ir::Reduction::Kind::max, negated(x), axis))};
  }
  fail("there is no reduction with the number {}", static_cast<int>(own.layer.reduce));
}

}  // namespace

ir::Value log_softmax(ir::Graph& graph, ir::Value x, ir::AxisView axis) {
  const ir::Value below = below_peak(graph, x, axis);
  const ir::Value total = graph.sum(graph.map("exp(x)", {{"x", below}}), axis);
  const ir::Value log_total = graph.map("log(total)", {{"total", total}});
  return graph.map("below - log_total", {{"below", below}, {"log_total", graph.broadcast(log_total, axis)}});
}

LayerType layer_types::softmax() {
  return {.name = "softmax",
          .attributes = {Attribute::axis},
          .effect = Effect::other,
          .shape = axis_shape,
          .graph = softmax_graph};
}

LayerType layer_types::log_softmax() {
  return {.name = "log_softmax",
          .attributes = {Attribute::axis},
          .effect = Effect::other,
          .shape = axis_shape,
          .graph = [](LayerContext& own) {
            return Layouts{.interleaved = flatnet::log_softmax(own.graph, own.interleaved(),
                                                               view_along(own.shape, own.layer.axis))};
          }};
}

LayerType layer_types::reduce() {
  return {.name = "reduce",
          .attributes = {Attribute::axis, Attribute::reduce},
          .effect = Effect::pools,
          .shape = reduced_shape,
          .graph = reduce_graph};
}

}  // namespace flatnet
