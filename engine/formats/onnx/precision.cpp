// Chooses the one precision in which a network computes all the types of its graph.
#include <algorithm>

#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

using NameSet = std::set<std::string_view>;

/// Whether the constant has an integer that float64 holds exactly and float32 may not.
bool needs_more_digits(const Constant& constant) {
  const double bound = exactness_of(constant, DType::f32).bound;
  return bound >= exact_limit(DType::f32) && bound < exact_limit(DType::f64);
}

/// Whether the node computes with one of the `large_constants`. A limit or the end of a slice does not count,
/// since it is rarely reached.
bool has_large_constant(const Node& node, const NameSet& large_constants) {
  if (is_encoder(node.op))
    return std::ranges::any_of(node.attributes,
                               [](const auto& each) { return needs_more_digits(each.second); });
  return (is_comparison(node.op) ||
          is_among(node.op, {"Add", "Concat", "Div", "Gather", "Mod", "Mul", "OneHot", "Sub", "Where"})) &&
         std::ranges::any_of(node.inputs,
                             [&](const std::string& name) { return large_constants.contains(name); });
}

/// Whether this node needs the last digits of a large integer, such as an id or a time, for a result that may
/// be small. `large` names the values that may be large, and gains this node's results if they may be too.
bool needs_last_digits(const Node& node, NameSet& large) {
  const auto is_large = [&](const std::string& name) { return large.contains(name); };
  const auto operands = std::ranges::count_if(node.inputs, is_large);
  if (operands == 0) return false;
  if (node.op == "Mod" || node.op == "Div" || (operands > 1 && (node.op == "Sub" || is_comparison(node.op))))
    return true;
  const ElementType to = cast_target(node);
  if (to.type == Type::integer && range_of(to.code) < exact_limit(DType::f32)) return true;
  if (to.type == Type::integer || (only_moves(node.op) && is_large(node.inputs[0])) ||
      is_among(node.op, {"Abs", "Add", "Concat", "Max", "Mul", "Neg", "ReduceSum", "Sub", "Where"}))
    large.insert(node.outputs.begin(), node.outputs.end());
  return false;
}

}  // namespace

DType precision_of(const Model& model, const std::vector<const Node*>& nodes) {
  NameSet computed;
  NameSet large;
  NameSet large_constants;
  for (const Port& input : model.inputs) {
    if (input.type == Type::f64) return DType::f64;
    computed.insert(input.name);
    if (exactness_of_input({input.type, input.code}).size != Exactness::Size::small) large.insert(input.name);
  }
  for (const auto& [name, tensor] : model.initializers) {
    if (needs_more_digits(tensor)) large_constants.insert(name);
  }
  for (const Node* node : nodes) {
    if (node->op == "Constant" && node->attributes.size() == 1 &&
        needs_more_digits(node->attributes.begin()->second))
      large_constants.insert(node->outputs.begin(), node->outputs.end());
    const auto is_computed = [&](const std::string& name) { return computed.contains(name); };
    if (node->op == "Shape" || node->op == "Size" || std::ranges::none_of(node->inputs, is_computed))
      continue;
    computed.insert(node->outputs.begin(), node->outputs.end());
    if (cast_target(*node).type == Type::f64 || has_large_constant(*node, large_constants) ||
        needs_last_digits(*node, large))
      return DType::f64;
  }
  return DType::f32;
}

Rows as_float32_holds(Context& context, const std::string& name, const Rows& x) {
  LayerBuilder& builder = context.builder;
  if (builder.precision() == DType::f32 || !context.before_steps.contains(name) ||
      builder.follows_product(x.layer))
    return x;
  // Veltkamp's splitting keeps the first 24 bits. The first test leaves x alone if the user turns the network
  // into float32, and the second gives infinity past float32's range.
  return builder.map(
      builder.materialize(x),
      "x * c + x - x == x * c + x ? x : abs(x / 2^64) >= 2^64 ? x / 0 : x * c + x - (x * c + x - x)", 0x1p29);
}

}  // namespace flatnet::onnx
