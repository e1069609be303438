#pragma once

#include <vector>

#include "expr/graph.hpp"
#include "layers/layer_context.hpp"

namespace flatnet {

/// Adds a network's layers to a graph, and finds their values in it.
class NetworkGraph {
 public:
  struct Options {
    std::size_t last = 0;  ///< The layers after it are left out.
    bool activate_last = true;
    bool drops = false;  ///< Dropout is at work.
    /// Only the last layer's values are needed, so a ReLU may follow its max pool.
    bool moves_relus = false;
    bool reads_non_zeros = false;  ///< The inputs are sparse rows, which a dense layer need not expand.
  };

  NetworkGraph(ir::Graph& graph, const FlatNetwork& network, const Options& options);

  ir::Value planar(std::size_t layer) {
    return values_[layer].as_planar(graph_, network_.layer_shapes[layer]);
  }
  ir::Value interleaved(std::size_t layer) {
    return values_[layer].as_interleaved(graph_, network_.layer_shapes[layer]);
  }

 private:
  ir::Graph& graph_;
  const FlatNetwork& network_;
  std::vector<Layouts> values_;
};

/// What is known of the sign of the values that each layer's activation is given.
std::vector<expr::Sign> activation_input_signs(const FlatNetwork& network);

}  // namespace flatnet
