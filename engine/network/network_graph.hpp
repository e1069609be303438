// Translates a network's layers into a graph of primitives.
#pragma once

#include <vector>

#include "expr/graph.hpp"
#include "layers/layer_context.hpp"

namespace flatnet {

/// Adds the layers to a graph when it is constructed, and then gives each layer's values in either layout.
class NetworkGraph {
 public:
  struct Options {
    std::size_t last = 0;  ///< The layers after it are left out.
    bool activate_last = true;
    bool drops = false;  ///< Whether dropout layers drop values.
    /// A ReLU may move behind the max pool that reads it. This changes the values of inner layers, so it is
    /// for goals that need only the last layer's.
    bool moves_relus = false;
    bool reads_non_zeros = false;  ///< The inputs are sparse rows, which a dense layer need not expand.
    ir::Value inputs = none;       ///< If given, the layers read this row in place of the job's inputs.
  };

  NetworkGraph(ir::Graph& graph, const FlatNetwork& network, const Options& options);

  /// These two return a layer's whole row. That of a sequence is in the user's order either way.
  ir::Value planar(std::size_t layer) {
    const Shape shape = network_.layer_shapes[layer];
    const ir::Value value = values_[layer].as_planar(graph_, shape);
    return shape.steps > 0 ? graph_.all_steps(value, shape.steps) : value;
  }
  ir::Value interleaved(std::size_t layer) {
    const Shape shape = network_.layer_shapes[layer];
    return shape.steps > 0 ? planar(layer) : values_[layer].as_interleaved(graph_, shape);
  }

 private:
  ir::Graph& graph_;
  const FlatNetwork& network_;
  std::vector<Layouts> values_;
};

/// Returns the sign of each activation layer's input, and `any` for the other layers.
std::vector<expr::Sign> activation_input_signs(const FlatNetwork& network);

}  // namespace flatnet
