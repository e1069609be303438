#include "expr/graph.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace flatnet::expr {
namespace {

double truth(bool condition) { return condition ? 1 : 0; }

/// Beyond this, the tails of GELU and SiLU are exactly 0, and an infinite factor would make them NaN.
constexpr double tail_end = 1000;

double normal_below(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

/// Returns the node with each operand replaced by its entry in `new_ids`.
Node renumbered(Node node, const std::vector<Id>& new_ids) {
  for (Id& operand : std::span(node.operands).first(arity(node.op))) operand = new_ids[operand];
  return node;
}

}  // namespace

double evaluate(Op op, double a, double b, double c) {
  const double near = std::clamp(a, -tail_end, tail_end);
  switch (op) {
    case Op::negate: return -a;
    case Op::abs: return std::abs(a);
    case Op::sign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case Op::floor: return std::floor(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::expm1: return std::expm1(a);
    case Op::log: return std::log(a);
    case Op::log1p: return std::log1p(a);
    case Op::log2: return std::log2(a);
    case Op::log10: return std::log10(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::tanh: return std::tanh(a);
    case Op::sigmoid: return 1 / (1 + std::exp(-a));
    case Op::softplus: return (a < 0 ? 0 : a) + std::log1p(std::exp(-std::abs(a)));
    case Op::erf: return std::erf(a);
    case Op::gelu: return std::max(a, -tail_end) * normal_below(a);
    case Op::gelu_slope:
      return normal_below(a) + near * std::exp(-a * a / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    case Op::silu: return std::max(a, -tail_end) * evaluate(Op::sigmoid, a);
    case Op::silu_slope: return evaluate(Op::sigmoid, a) * (1 + near * evaluate(Op::sigmoid, -a));
    case Op::relu: return a < 0 ? 0 : a;
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::power: return std::pow(a, b);
    case Op::atan2: return std::atan2(a, b);
    case Op::fmod: return std::fmod(a, b);
    case Op::min: return a < b || std::isnan(a) ? a : b;
    case Op::max: return a > b || std::isnan(a) ? a : b;
    case Op::less: return truth(a < b);
    case Op::less_equal: return truth(a <= b);
    case Op::equal: return truth(a == b);
    case Op::not_equal: return truth(a != b);
    case Op::logical_and: return truth(a != 0 && b != 0);
    case Op::logical_or: return truth(a != 0 || b != 0);
    case Op::gate: return a > 0 ? b : 0;
    case Op::select: return a != 0 ? b : c;
    case Op::constant:
    case Op::input:
    case Op::scalar: break;
  }
  return a;
}

std::size_t Program::input_count() const {
  std::size_t count = 0;
  for (const Node& node : nodes) count = std::max(count, node.op == Op::input ? node.index + 1 : 0);
  return count;
}

std::vector<std::size_t> Program::drop_unread_inputs() {
  std::vector<std::size_t> read;
  for (const Node& node : nodes) {
    if (node.op == Op::input) read.push_back(node.index);
  }
  std::ranges::sort(read);
  for (Node& node : nodes) {
    if (node.op == Op::input)
      node.index = static_cast<std::size_t>(std::ranges::find(read, node.index) - read.begin());
  }
  return read;
}

std::vector<std::size_t> Program::reader_counts() const {
  std::vector<std::size_t> counts(nodes.size());
  for (const Node& node : nodes) {
    for (const Id operand : node.reads()) ++counts[operand];
  }
  return counts;
}

bool Program::reads_input(std::size_t index) const {
  return std::ranges::any_of(nodes,
                             [&](const Node& node) { return node.op == Op::input && node.index == index; });
}

Id Graph::intern(const Node& node) {
  const auto [place, added] =
      known_.try_emplace({node.op, node.operands, std::bit_cast<std::uint64_t>(node.value), node.index},
                         static_cast<Id>(nodes_.size()));
  if (added) nodes_.push_back(node);
  return place->second;
}

bool Graph::is_constant(Id id, double value) const {
  return nodes_[id].op == Op::constant && nodes_[id].value == value;
}

// It simplifies only by rules that hold for NaN and infinity too. So 0 * x is left as it is.
Id Graph::apply(Op op, Id a, Id b, Id c) {
  const Node node{.op = op, .operands = {a, b, c}};
  const auto known = [&](Id id) { return nodes_[id].op == Op::constant; };
  if (std::ranges::all_of(node.reads(), known)) {
    return constant(evaluate(op, nodes_[a].value, nodes_[b].value, nodes_[c].value));
  }
  if (op == Op::multiply && is_constant(a, 1)) return b;
  if ((op == Op::multiply || op == Op::divide || op == Op::power) && is_constant(b, 1)) return a;
  if (op == Op::power && is_constant(b, 2)) return apply(Op::multiply, a, a);
  if (op == Op::power && is_constant(b, 3)) return apply(Op::multiply, apply(Op::multiply, a, a), a);
  if (op == Op::negate && nodes_[a].op == Op::negate) return nodes_[a].operands[0];
  if (op == Op::select && known(a)) return nodes_[a].value != 0 ? b : c;
  if (op == Op::select && b == c) return b;
  return intern(node);
}

std::vector<Id> Graph::call(const Program& program, std::span<const Id> inputs) {
  std::vector<Id> ids;
  ids.reserve(program.nodes.size());
  for (const Node& node : program.nodes) {
    const auto [a, b, c] = renumbered(node, ids).operands;
    ids.push_back(node.op == Op::input  ? inputs[node.index]
                  : arity(node.op) == 0 ? intern(node)
                                        : apply(node.op, a, b, c));
  }
  std::vector<Id> outputs = program.outputs;
  for (Id& output : outputs) output = ids[output];
  return outputs;
}

std::vector<Id> Graph::inputs(std::size_t count) {
  std::vector<Id> ids(count);
  for (std::size_t index = 0; index < count; ++index) ids[index] = input(index);
  return ids;
}

Id Graph::substitute(Id root, Id original, Id replacement) {
  std::vector<Id> renamed(root + 1);
  for (Id id = 0; id <= root; ++id)
    renamed[id] = id == original ? replacement : intern(renumbered(nodes_[id], renamed));
  return renamed[root];
}

Program Graph::program(std::vector<Id> outputs) const {
  std::vector<bool> needed(nodes_.size());
  for (const Id output : outputs) needed[output] = true;
  for (std::size_t id = nodes_.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const Id operand : nodes_[id].reads()) needed[operand] = true;
  }
  Program result;
  std::vector<Id> renamed(nodes_.size());
  for (std::size_t id = 0; id < nodes_.size(); ++id) {
    if (!needed[id]) continue;
    renamed[id] = static_cast<Id>(result.nodes.size());
    result.nodes.push_back(renumbered(nodes_[id], renamed));
  }
  for (Id& output : outputs) output = renamed[output];
  result.outputs = std::move(outputs);
  return result;
}

}  // namespace flatnet::expr
