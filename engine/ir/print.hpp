// Prints a graph for debugging. `flatnet inspect MODEL --graph` shows this text for a model.
#pragma once

#include "ir/graph.hpp"

namespace flatnet::ir {

/// Returns a line for each node, with its value, primitive, attributes, operands, width and part:
///
///     %1 = contract[forward, 3 -> 64, weights 0..192](%0) : 64  # layer 1, dense
///     %4 = map[tanh(%3)] : 64                                   # layer 1, tanh
///
/// A map's operands stand in its formula. A range leaves out its end, and a long list is cut short. An
/// `AxisView` is outer x length x inner, and `Runs` are "offset step stride".
std::string to_string(const Graph& graph);

}  // namespace flatnet::ir
