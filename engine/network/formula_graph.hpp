#pragma once

#include "ir/graph.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {

/// A value of one cell for each formula, from a network's inputs x and outputs y. The further columns are the
/// job's targets, and the unknowns are the weights from `first_unknown` on. Throws if a derivative is 0
/// everywhere.
std::vector<ir::Value> formula_values(ir::Graph& graph, const RowFormulas& formulas, ir::Value x, ir::Value y,
                                      std::size_t first_unknown);

}  // namespace flatnet
