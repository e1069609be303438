#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

namespace flatnet::expr {

/// In order of operand count, which `arity` relies on.
enum class Op : std::uint8_t {
  constant,
  input,   ///< Differs from cell to cell.
  scalar,  ///< The same for all cells, given at run time.
  negate,
  abs,
  sign,
  floor,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  sigmoid,
  softplus,
  erf,
  relu,
  add,
  subtract,
  multiply,
  divide,
  power,
  min,
  max,
  less,
  less_equal,
  equal,
  not_equal,
  logical_and,
  logical_or,
  gate,  ///< b where a is above 0, else 0: ReLU's backward pass in one step. No formula can name it.
  select,
};

constexpr std::size_t arity(Op op) {
  if (op <= Op::scalar) return 0;
  if (op < Op::add) return 1;
  return op < Op::select ? 2 : 3;
}

/// How a formula calls this operation, or empty if it is an operator.
std::string_view function_name(Op op);

using Id = std::uint32_t;

struct Node {
  Op op = Op::constant;
  std::array<Id, 3> operands{};
  double value = 0;       ///< Of a constant.
  std::size_t index = 0;  ///< Of an input or a scalar.

  bool operator==(const Node&) const = default;
};

/// Just the nodes that the outputs need, each after its operands.
struct Program {
  std::vector<Node> nodes;
  std::vector<Id> outputs;

  [[nodiscard]] bool reads_input(std::size_t index) const;
  [[nodiscard]] bool is_identity() const { return nodes.size() == 1 && nodes[0].op == Op::input; }
  /// Whether it is exactly this function of an input.
  [[nodiscard]] bool is(Op op) const { return nodes.size() == 2 && nodes[1].op == op; }
  bool operator==(const Program&) const = default;
};

/// Builds expressions, folding constants and sharing equal subexpressions.
class Graph {
 public:
  Id constant(double value) { return intern({.op = Op::constant, .value = value}); }
  Id input(std::size_t index) { return intern({.op = Op::input, .index = index}); }
  Id scalar(std::size_t index) { return intern({.op = Op::scalar, .index = index}); }
  Id apply(Op op, Id a, Id b = 0, Id c = 0);

  /// `root` with `replacement` wherever it had `original`.
  Id substitute(Id root, Id original, Id replacement);

  [[nodiscard]] Node operator[](Id id) const { return nodes_[id]; }
  [[nodiscard]] bool is_constant(Id id, double value) const;
  [[nodiscard]] Program program(std::vector<Id> outputs) const;

 private:
  Id intern(const Node& node);

  std::vector<Node> nodes_;
  std::map<std::tuple<Op, std::array<Id, 3>, std::uint64_t, std::size_t>, Id> known_;
};

/// An operation of the inputs 0 and 1.
Program binary(Op op);

/// What is known of a value whatever the inputs.
enum class Sign : bool { any, never_negative };

struct Variable {
  Id id;
  Sign sign = Sign::any;
};

/// Of each node up to `root`.
std::vector<Sign> signs_up_to(const Graph& graph, Id root, Variable variable);

/// The derivative of `root` by `variable`.
Id differentiate(Graph& graph, Id root, Variable variable);

}  // namespace flatnet::expr
