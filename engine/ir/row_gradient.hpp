#pragma once

#include "ir/graph.hpp"

namespace flatnet::ir {

/// What one row adds to the gradient of a product's weights, from its operand and its result's cotangent.
Value row_gradient(Graph& graph, const Geometry& geometry, Value x, Value delta);

}  // namespace flatnet::ir
