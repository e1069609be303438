// Finds the nodes of a formula that are never negative. The derivative of a root at 0 depends on this.
#include <cmath>

#include "expr/graph.hpp"

namespace flatnet::expr {
namespace {

bool is_never_negative(const Graph& graph, const Node& node, const std::vector<Sign>& signs) {
  const auto holds = [&](std::size_t operand) {
    return signs[node.operands[operand]] == Sign::never_negative;
  };
  switch (node.op) {
    case Op::constant: return node.value >= 0;
    case Op::abs:
    case Op::acos:
    case Op::exp:
    case Op::cosh:
    case Op::sigmoid:
    case Op::softplus:
    case Op::relu:
    case Op::less:
    case Op::less_equal:
    case Op::equal:
    case Op::not_equal:
    case Op::logical_and:
    case Op::logical_or: return true;
    // The root of an operand of unknown sign is not marked. Its 0 is the edge of its domain and not a
    // minimum, which is what the derivative rules take the mark to mean.
    case Op::sqrt:
    case Op::sign:
    case Op::floor:
    case Op::expm1:
    case Op::log1p:
    case Op::asin:
    case Op::atan:
    case Op::fmod:
    case Op::sinh:
    case Op::tanh:
    case Op::gelu:
    case Op::gelu_slope:
    case Op::silu:
    case Op::silu_slope:
    case Op::erf: return holds(0);
    case Op::add:
    case Op::divide:
    case Op::min: return holds(0) && holds(1);
    case Op::multiply: return (holds(0) && holds(1)) || node.operands[0] == node.operands[1];
    case Op::max: return holds(0) || holds(1);
    case Op::power: {
      const Node exponent = graph[node.operands[1]];
      return holds(0) || (exponent.op == Op::constant && std::fmod(exponent.value, 2) == 0);
    }
    case Op::gate: return holds(1);
    case Op::select: return holds(1) && holds(2);
    case Op::input:
    case Op::scalar:
    case Op::negate:
    case Op::subtract:
    case Op::log:
    case Op::log2:
    case Op::log10:
    case Op::atan2:  // It is -π if its first operand is -0.
    case Op::sin:
    case Op::cos: break;
  }
  return false;
}

}  // namespace

std::vector<Sign> signs_up_to(const Graph& graph, Id root, std::span<const Sign> inputs) {
  std::vector<Sign> signs(root + 1, Sign::any);
  for (Id id = 0; id <= root; ++id) {
    if (graph[id].op == Op::input && graph[id].index < inputs.size()) signs[id] = inputs[graph[id].index];
    if (is_never_negative(graph, graph[id], signs)) signs[id] = Sign::never_negative;
  }
  return signs;
}

}  // namespace flatnet::expr
