// What a layer's `graph` function works with: the graph, the earlier layers' values and its own weights.
#pragma once

#include <vector>

#include "flatnet/flat_network.hpp"
#include "ir/graph.hpp"

namespace flatnet {

/// A layer's values in two layouts. `planar` is the user's order, channel by channel. `interleaved` has the
/// channels of each pixel together. A layer sets one, and the other is made when it is first asked for.
struct Layouts {
  ir::Value planar = none;
  ir::Value interleaved = none;

  ir::Value as_planar(ir::Graph& graph, Shape shape) {
    if (planar == none) planar = graph.transpose(interleaved, shape.pixels(), shape.channels);
    return planar;
  }
  ir::Value as_interleaved(ir::Graph& graph, Shape shape) {
    if (interleaved == none) interleaved = graph.transpose(planar, shape.channels, shape.pixels());
    return interleaved;
  }
};

/// What one layer builds its nodes from. Sources are counted in the order of `Layer::sources`.
struct LayerContext {
  ir::Graph& graph;
  const FlatNetwork& network;
  std::vector<Layouts>& earlier;
  std::size_t index;
  bool trainable;
  bool drops;             ///< Whether dropout layers drop values.
  bool looks_up = false;  ///< It is a dense layer that reads the non-zeros of the job's sparse rows.
  const Layer& layer = network.layers[index];
  Shape shape =
      network.layer_shapes[index].step();  ///< Here and below, shapes and values are those of one step.

  [[nodiscard]] std::size_t steps() const { return network.layer_shapes[index].steps; }
  [[nodiscard]] std::size_t steps_of_source() const { return network.layer_shapes[layer.sources[0]].steps; }
  [[nodiscard]] Shape source_shape(std::size_t source = 0) const {
    return network.layer_shapes[layer.sources[source]].step();
  }
  ir::Value planar(std::size_t source = 0) {
    return as_needed(earlier[layer.sources[source]].as_planar(graph, source_shape(source)));
  }
  ir::Value interleaved(std::size_t source = 0) {
    return as_needed(earlier[layer.sources[source]].as_interleaved(graph, source_shape(source)));
  }
  /// Where a layer joins a sequence with a source that has no steps, each step gets that source's values.
  ir::Value as_needed(ir::Value value) {
    return steps() > 0 && reads_sequence() ? graph.at_each_step(value, steps()) : value;
  }
  [[nodiscard]] bool reads_sequence() const {
    return std::ranges::any_of(layer.sources,
                               [&](std::size_t source) { return network.layer_shapes[source].steps > 0; });
  }
  [[nodiscard]] std::size_t weights_start() const {
    return network.weight_index[layer.tied != 0 ? layer.tied : index];
  }
  /// Returns one weight for each channel, repeated for every pixel. `start` counts within the layer's
  /// weights.
  ir::Value per_channel(std::size_t start) {
    return graph.add(ir::Parameter{{weights_start() + start, shape.channels}, trainable}, {}, shape.size());
  }
};

}  // namespace flatnet
