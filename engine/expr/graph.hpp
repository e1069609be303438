// Element-wise formulas, such as activations and optimisers' rules, as graphs of scalar operations. A `Graph`
// builds and simplifies them, and a `Program` is the finished form that back ends compile.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

namespace flatnet::expr {

enum class Op : std::uint8_t {
  constant,
  input,   ///< It differs from element to element.
  scalar,  ///< It is the same for all elements, and is given at run time.
  negate,
  abs,
  sign,
  floor,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  log2,
  log10,
  sin,
  cos,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  sigmoid,
  softplus,
  erf,
  gelu,
  gelu_slope,  ///< The two slopes share most of their function's work. No formula can name them.
  silu,
  silu_slope,
  relu,
  add,
  subtract,
  multiply,
  divide,
  power,
  atan2,  ///< The angle of the point (b, a), as in C.
  fmod,   ///< The remainder of a / b, with the sign of a, as in C.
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

struct OpTraits {
  std::size_t arity = 0;
  std::string_view function{};  ///< The name by which a formula calls it, if it has one.
  std::string_view symbol{};    ///< Its symbol, if it is an infix operator.
  bool gives_truth = false;     ///< Its result is 0 or 1.
  bool costly = false;          ///< It takes many instructions, so its result is worth keeping.
};

/// Returns an operation's traits, or nothing for a number past the last operation.
constexpr std::optional<OpTraits> traits_of(Op op) {
  const auto costly = [](std::size_t arity, std::string_view name) {
    return OpTraits{arity, name, "", false, true};
  };
  switch (op) {
    case Op::constant:
    case Op::input:
    case Op::scalar: return OpTraits{0};
    case Op::negate: return OpTraits{1};
    case Op::abs: return OpTraits{1, "abs"};
    case Op::sign: return OpTraits{1, "sign"};
    case Op::floor: return OpTraits{1, "floor"};
    case Op::sqrt: return OpTraits{1, "sqrt"};
    case Op::relu: return OpTraits{1, "relu"};
    case Op::exp: return costly(1, "exp");
    case Op::expm1: return costly(1, "expm1");
    case Op::log: return costly(1, "log");
    case Op::log1p: return costly(1, "log1p");
    case Op::log2: return costly(1, "log2");
    case Op::log10: return costly(1, "log10");
    case Op::sin: return costly(1, "sin");
    case Op::cos: return costly(1, "cos");
    case Op::asin: return costly(1, "asin");
    case Op::acos: return costly(1, "acos");
    case Op::atan: return costly(1, "atan");
    case Op::sinh: return costly(1, "sinh");
    case Op::cosh: return costly(1, "cosh");
    case Op::tanh: return costly(1, "tanh");
    case Op::sigmoid: return costly(1, "sigmoid");
    case Op::softplus: return costly(1, "softplus");
    case Op::erf: return costly(1, "erf");
    case Op::gelu: return costly(1, "gelu");
    case Op::silu: return costly(1, "silu");
    case Op::gelu_slope:
    case Op::silu_slope: return costly(1, "");
    case Op::power: return costly(2, "pow");
    case Op::atan2: return costly(2, "atan2");
    case Op::fmod: return costly(2, "fmod");
    case Op::min: return OpTraits{2, "min"};
    case Op::max: return OpTraits{2, "max"};
    case Op::add: return OpTraits{2, "", "+"};
    case Op::subtract: return OpTraits{2, "", "-"};
    case Op::multiply: return OpTraits{2, "", "*"};
    case Op::divide: return OpTraits{2, "", "/"};
    case Op::less: return OpTraits{2, "", "<", true};
    case Op::less_equal: return OpTraits{2, "", "<=", true};
    case Op::equal: return OpTraits{2, "", "==", true};
    case Op::not_equal: return OpTraits{2, "", "!=", true};
    case Op::logical_and: return OpTraits{2, "", "&&", true};
    case Op::logical_or: return OpTraits{2, "", "||", true};
    case Op::gate: return OpTraits{2};
    case Op::select: return OpTraits{3};
  }
  return std::nullopt;
}

constexpr OpTraits traits(Op op) { return traits_of(op).value_or(OpTraits{}); }
constexpr std::size_t arity(Op op) { return traits(op).arity; }

/// Returns the name of a function, for printing. Unlike `OpTraits::function`, it names those that no formula
/// can call too. An operator has no name.
constexpr std::string_view name_of(Op op) {
  if (op == Op::gelu_slope) return "gelu_slope";
  if (op == Op::silu_slope) return "silu_slope";
  return op == Op::gate ? "gate" : traits(op).function;
}

inline constexpr std::size_t op_count = [] {
  std::size_t count = 0;
  while (traits_of(static_cast<Op>(count))) ++count;
  return count;
}();

/// Computes one operation in float64, with the C library's functions.
double evaluate(Op op, double a, double b = 0, double c = 0);

using Id = std::uint32_t;

struct Node {
  Op op = Op::constant;
  std::array<Id, 3> operands{};
  double value = 0;       ///< Of a constant.
  std::size_t index = 0;  ///< Of an input or a scalar.

  /// Returns the operands that its operation uses.
  [[nodiscard]] std::span<const Id> reads() const { return std::span(operands).first(arity(op)); }
  bool operator==(const Node&) const = default;
};

/// A finished formula. It has only the nodes that its outputs need, each after its operands.
struct Program {
  std::vector<Node> nodes;
  std::vector<Id> outputs;

  [[nodiscard]] bool reads_input(std::size_t index) const;
  /// Returns one more than the highest index of an input that the program reads.
  [[nodiscard]] std::size_t input_count() const;
  /// Renumbers the inputs that the program reads from 0 on, in order, and returns their old numbers.
  std::vector<std::size_t> drop_unread_inputs();
  /// Returns how often each node is an operand of another node.
  [[nodiscard]] std::vector<std::size_t> reader_counts() const;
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

  /// Inlines a program with these nodes as its inputs, and returns its outputs.
  std::vector<Id> call(const Program& program, std::span<const Id> inputs);
  /// Returns the nodes of the first `count` inputs.
  std::vector<Id> inputs(std::size_t count);

  /// Returns the expression `root` with the node `original` replaced throughout.
  Id substitute(Id root, Id original, Id replacement);

  [[nodiscard]] Node operator[](Id id) const { return nodes_[id]; }
  [[nodiscard]] bool is_constant(Id id, double value) const;
  [[nodiscard]] Program program(std::vector<Id> outputs) const;

 private:
  Id intern(const Node& node);

  std::vector<Node> nodes_;
  std::map<std::tuple<Op, std::array<Id, 3>, std::uint64_t, std::size_t>, Id> known_;
};

/// What is known of a value's sign, whatever numbers come in at run time.
enum class Sign : bool { any, never_negative };

/// Returns the sign of each node up to `root`, given the signs of the inputs.
std::vector<Sign> signs_up_to(const Graph& graph, Id root, std::span<const Sign> inputs);

/// Adds the derivative of `root` by the node `variable` to the graph, and returns it.
Id differentiate(Graph& graph, Id root, Id variable, std::span<const Sign> inputs);

/// The derivative of a program by one of its inputs. Both programs here take the original inputs, then the
/// original result, and then the change of that input. They read the result where that saves work, as in
/// tanh' = 1 - y * y.
struct ChainRule {
  Program slope;
  Program product;  ///< The change times the slope.
  /// The slope is 0 in one branch of a choice. There `product` is 0, even for an infinite change.
  bool has_flat_side = false;
};

/// `signs` has an entry for each of the program's inputs.
ChainRule chain_rule(const Program& program, std::size_t input, std::span<const Sign> signs);

}  // namespace flatnet::expr
