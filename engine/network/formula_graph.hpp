// Adds row formulas to a network's graph, with the derivatives of the outputs that they name.
#pragma once

#include "network/network_graph.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {

/// Each of these values has one element.
struct FormulaValues {
  std::vector<ir::Value> formulas;
  /// The sum of each averaged value times the loss's derivative by its mean, or `none` without means. Its
  /// gradient is what the loss gains by way of the means.
  ir::Value through_means = none;
};

/// Adds the layers, once for each point at which the formulas take the network, and then the formulas. Their
/// further columns are read from the job's targets, and their unknowns follow the network's weights. Throws
/// if a derivative would mislead, or is 0 everywhere.
FormulaValues add_formulas(ir::Graph& graph, const FlatNetwork& network, const RowFormulas& formulas,
                           NetworkGraph::Options options);

}  // namespace flatnet
