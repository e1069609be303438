// The layers that work across the steps of a sequence. With ordinary layers, which work on each step, they
// make up every recurrent cell and causal convolution.
#include "core/fail.hpp"
#include "layers/layer_type.hpp"

namespace flatnet::layer_types {
namespace {

using Order = ir::Scan::Order;

Order order_of(const Layer& layer) { return layer.reverse ? Order::backward : Order::forward; }

Shape only_sequence(std::span<const Shape> sources) {
  if (sources[0].steps == 0) fail("it needs a sequence, but reads the shape {}", to_string(sources[0]));
  return sources[0];
}

Shape state_shape(const Layer& layer, std::span<const Shape> sources) {
  const Shape source = sources[0];
  if (layer.shape.step() != Shape{layer.shape.channels})
    fail("a state is flat, and cannot have the shape {}", to_string(layer.shape));
  if (source.steps > 0 && layer.steps != 0 && layer.steps != source.steps)
    fail("it is to take {} steps, but its sequence has {}", layer.steps, source.steps);
  if (source.steps == 0 && layer.steps == 0) fail("it needs a sequence, or a number of steps");
  if (source.steps == 0 && source.size() != layer.shape.channels)
    fail("the state has {} values, but is to start at a layer of {}", layer.shape.channels, source.size());
  return {.channels = layer.shape.channels, .steps = std::max(layer.steps, source.steps)};
}

/// `NetworkGraph` closes the recurrence, once the layer `next` exists.
Layouts state_graph(LayerContext& own) {
  const ir::Value start = own.steps_of_source() > 0 ? none : own.planar();
  return {.planar = own.graph.previous(start, own.shape.size(), own.steps(), order_of(own.layer))};
}

Layouts delay_graph(LayerContext& own) {
  ir::Graph& graph = own.graph;
  const std::size_t width = own.shape.size();
  const std::size_t steps = own.steps();
  if (own.layer.steps >= steps) return {.planar = graph.constant(0, width)};
  // One step back stays within the loop. Further back, the whole sequence is shifted between two loops.
  if (own.layer.steps == 1) {
    const ir::Value x = own.planar();
    const ir::Value before = graph.previous(none, width, steps, Order::forward);
    graph.feed_back(before, x);
    return {.planar = before};
  }
  const std::size_t shift = own.layer.steps * width;
  const ir::Piece piece{1, steps * width - shift, {steps * width, 0}, {steps * width, shift}};
  return {.planar = graph.each_step(
              graph.add(ir::Copy{{piece}}, {graph.all_steps(own.planar(), steps)}, steps * width), steps)};
}

}  // namespace

LayerType state() {
  return {.name = "state",
          .attributes = {Attribute::shape, Attribute::steps, Attribute::next, Attribute::reverse},
          .effect = Effect::other,
          .shape = state_shape,
          .crosses_steps = true,
          .graph = state_graph};
}

LayerType delay() {
  return {.name = "delay",
          .attributes = {Attribute::steps},
          .effect = Effect::pools,
          .shape =
              [](const Layer& layer, std::span<const Shape> sources) {
                if (layer.steps == 0) fail("it must look back by at least 1 step");
                return only_sequence(sources);
              },
          .crosses_steps = true,
          .graph = delay_graph};
}

LayerType last_step() {
  return {.name = "last_step",
          .attributes = {Attribute::reverse},
          .effect = Effect::moves,
          .shape = [](const Layer&, std::span<const Shape> sources) { return only_sequence(sources).step(); },
          .crosses_steps = true,
          .graph =
              [](LayerContext& own) {
                return Layouts{.planar =
                                   own.graph.last(own.planar(), own.steps_of_source(), order_of(own.layer))};
              }};
}

LayerType join_steps() {
  return {.name = "join_steps",
          .effect = Effect::moves,
          .shape =
              [](const Layer&, std::span<const Shape> sources) {
                return Shape{only_sequence(sources).steps, 1, sources[0].step().size()};
              },
          .crosses_steps = true,
          .graph =
              [](LayerContext& own) {
                return Layouts{.planar = own.graph.all_steps(own.planar(), own.steps_of_source())};
              }};
}

LayerType split_steps() {
  return {.name = "split_steps",
          .attributes = {Attribute::steps},
          .effect = Effect::moves,
          .shape =
              [](const Layer& layer, std::span<const Shape> sources) {
                if (sources[0].steps > 0 || layer.steps == 0 || sources[0].size() % layer.steps != 0)
                  fail("cannot split {} into {} steps", to_string(sources[0]), layer.steps);
                return Shape{.channels = sources[0].size() / layer.steps, .steps = layer.steps};
              },
          .crosses_steps = true,
          .graph =
              [](LayerContext& own) {
                return Layouts{.planar = own.graph.each_step(own.planar(), own.steps())};
              }};
}

}  // namespace flatnet::layer_types
