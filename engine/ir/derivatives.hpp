#pragma once

#include "ir/graph.hpp"

/// Both transforms only add primitives to the graph, so either applies to the result of either.
namespace flatnet::ir {

/// The change of values when x changes by `tangent`. Each is worked out once, so the derivatives of
/// derivatives share those of lower orders.
class Tangents {
 public:
  Tangents(Graph& graph, Value x, Value tangent) : graph_(graph), x_(x), known_{{x, tangent}} {}

  /// It is `none` if it is 0 everywhere, as is that of `none`.
  Value of(Value y);

 private:
  Graph& graph_;
  Value x_;
  std::map<Value, Value> known_;
};

/// The change of y when x changes by `tangent`.
Value jvp(Graph& graph, Value y, Value x, Value tangent);

/// What a reverse pass differentiates by.
struct By {
  Value value = none;
  bool weights = false;  ///< It adds to the gradient of every trainable weight that y depends on.
  /// If given, it gets each row's own part of that gradient instead, by the place of the first weight.
  std::map<std::size_t, Value>* each_row = nullptr;
};

/// Differentiates the sum of y * `cotangent`. Returns its derivative by `by.value`, if there is one.
Value vjp(Graph& graph, Value y, Value cotangent, By by);

/// Returns what one row adds to the gradient of a `Contract`'s weights. `x` is the product's operand, and
/// `delta` is the cotangent of its result.
Value row_gradient(Graph& graph, const Geometry& geometry, Value x, Value delta);

}  // namespace flatnet::ir
