// Adds row formulas to a network's graph, with the derivatives of the outputs that they name.
#pragma once

#include "ir/graph.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {

/// Returns a value of one element for each formula. x and y are the network's inputs and outputs. The
/// formulas' further columns are read from the job's targets, and their unknowns are the weights from
/// `first_unknown` on. Throws if a derivative is 0 everywhere.
std::vector<ir::Value> formula_values(ir::Graph& graph, const RowFormulas& formulas, ir::Value x, ir::Value y,
                                      std::size_t first_unknown);

}  // namespace flatnet
