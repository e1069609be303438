// Differentiates a graph in forward mode (`jvp`) and in reverse mode (`vjp`). Both only add primitives to the
// graph, so either can differentiate the result of either, to any order.
#pragma once

#include "ir/graph.hpp"

namespace flatnet::ir {

/// Forward mode: gives the tangent of any value, which is its change when x changes by `tangent`. Each
/// tangent is built once, so higher derivatives share the nodes of lower ones.
class Tangents {
 public:
  Tangents(Graph& graph, Value x, Value tangent) : graph_(graph), x_(x), known_{{x, tangent}} {}

  /// Returns the tangent of y, or `none` if that is 0 everywhere. y may itself be `none`.
  Value of(Value y);

 private:
  Graph& graph_;
  Value x_;
  std::map<Value, Value> known_;
};

/// Returns the change of y when x changes by `tangent`. Unlike `Tangents::of`, it never returns `none`.
Value jvp(Graph& graph, Value y, Value x, Value tangent);

/// What a reverse pass differentiates by.
struct By {
  Value value = none;
  bool weights = false;  ///< Whether to add to the gradient of every trainable weight that y depends on.
  /// If given, that gradient is not summed over the rows. This map gets a value for each range of weights
  /// instead, under the index of the range's first weight.
  std::map<std::size_t, Value>* each_row = nullptr;
};

/// Reverse mode: differentiates the sum of y * `cotangent`. Returns the derivative by `by.value`, or `none`
/// if no value is given.
Value vjp(Graph& graph, Value y, Value cotangent, By by);

/// Returns what one row adds to the gradient of a `Contract`'s weights. `x` is the product's operand, and
/// `delta` is the cotangent of its result.
Value row_gradient(Graph& graph, const Geometry& geometry, Value x, Value delta);

}  // namespace flatnet::ir
