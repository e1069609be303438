// Refuses residual formulas whose derivatives would mislead training, such as d(u, x, x) through a ReLU.
#pragma once

#include "ir/graph.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {

/// Throws if a derivative in the formulas is 0 everywhere, or passes through a jump or a kink that it cannot
/// see. The graph holds the network's layers, from the inputs x to the outputs y.
void check_derivatives(const ir::Graph& graph, const FlatNetwork& network, const RowFormulas& formulas,
                       ir::Value x, ir::Value y);

[[noreturn]] void refuse_zero_derivative(const RowFormulas::Leaf& leaf);

}  // namespace flatnet
