#pragma once

#include "ir/graph.hpp"

/// Both transforms only add primitives to the graph, so either applies to the result of either.
namespace flatnet::ir {

/// The change of y when x changes by `tangent`.
Value jvp(Graph& graph, Value y, Value x, Value tangent);

/// What a reverse pass differentiates by.
struct By {
  Value value = none;
  bool weights = false;  ///< It adds to the gradient of every trainable weight that y depends on.
};

/// Differentiates the sum of y * `cotangent`. Returns its derivative by `by.value`, if there is one.
Value vjp(Graph& graph, Value y, Value cotangent, By by);

}  // namespace flatnet::ir
