// Symbolic differentiation of formulas, with one rule for each operation.
#include <numbers>

#include "expr/graph.hpp"
#include "expr/parse.hpp"

namespace flatnet::expr {
namespace {

/// The derivative rules. Here a zero slope is exact, so it cancels even an infinite factor.
/// No call has two arguments that make nodes, or their order in a kernel would depend on the C++ compiler.
class Rules {
 public:
  Rules(Graph& graph, std::vector<Sign> signs)
      : graph_(graph), signs_(std::move(signs)), zero_(graph.constant(0)), one_(graph.constant(1)) {}

  /// Returns the slope of node `y`, given the slopes of its operands.
  Id slope(Id y, Id da, Id db, Id dc) {
    const Node node = graph_[y];
    const Id a = node.operands[0];
    const Id b = node.operands[1];
    switch (node.op) {
      case Op::negate: return chain(graph_.constant(-1), da);
      case Op::add: return sum(da, db);
      case Op::subtract: return sum(da, chain(graph_.constant(-1), db));
      case Op::multiply: {
        const Id by_b = chain(a, db);
        return sum(chain(b, da), by_b);
      }
      case Op::divide: {
        const Id numerator = sum(da, chain(graph_.apply(Op::negate, y), db));
        return chain(inverse(b), numerator);
      }
      case Op::power: {
        const Id by_exponent = chain(power_by_exponent(a, y), db);
        const Id by_base = chain(power_by_base(a, b), da);
        const bool is_root = graph_[b].op == Op::constant && graph_[b].value > 0 && graph_[b].value < 1;
        return sum(is_root ? flat_at_minimum(a, y, by_base) : by_base, by_exponent);
      }
      case Op::atan2: {
        const Id by_b = chain(over_squared_radius(graph_.apply(Op::negate, a), a, b), db);
        return sum(chain(over_squared_radius(b, a, b), da), by_b);
      }
      case Op::fmod:
        return sum(da, chain(parse(graph_, "floor((y - a) / b + 0.5)", {{"a", a}, {"b", b}, {"y", y}}), db));
      case Op::sqrt:
        return flat_at_minimum(a, y, chain(graph_.apply(Op::divide, graph_.constant(0.5), y), da));
      case Op::min: return graph_.apply(Op::select, graph_.apply(Op::less, a, b), da, db);
      case Op::max: return max_slope(a, b, da, db);
      case Op::relu: return graph_.apply(Op::select, graph_.apply(Op::less, zero_, y), da, zero_);
      case Op::select: return graph_.apply(Op::select, a, db, dc);
      case Op::gate: return graph_.apply(Op::select, graph_.apply(Op::less, zero_, a), db, zero_);
      case Op::abs: return chain(graph_.apply(Op::sign, a), da);
      case Op::exp: return chain(y, da);
      case Op::expm1: return chain(graph_.apply(Op::exp, a), da);
      case Op::log: return chain(inverse(a), da);
      case Op::log1p: return chain(inverse(sum(one_, a)), da);
      case Op::log2: return chain(graph_.apply(Op::divide, graph_.constant(std::numbers::log2e), a), da);
      case Op::log10: return chain(graph_.apply(Op::divide, graph_.constant(std::numbers::log10e), a), da);
      case Op::sin: return chain(graph_.apply(Op::cos, a), da);
      case Op::cos: return chain(graph_.apply(Op::negate, graph_.apply(Op::sin, a)), da);
      // 1 - x * x would lose its digits near 1 and -1.
      case Op::asin: return chain(parse(graph_, "1 / sqrt((1 - x) * (1 + x))", {{"x", a}}), da);
      case Op::acos: return chain(parse(graph_, "-1 / sqrt((1 - x) * (1 + x))", {{"x", a}}), da);
      case Op::atan: return chain(inverse(sum(one_, times(a, a))), da);
      case Op::sinh: return chain(graph_.apply(Op::cosh, a), da);
      case Op::cosh: return chain(graph_.apply(Op::sinh, a), da);
      case Op::tanh: return chain(graph_.apply(Op::subtract, one_, times(y, y)), da);
      case Op::sigmoid: return chain(times(y, graph_.apply(Op::subtract, one_, y)), da);
      case Op::softplus: return chain(graph_.apply(Op::sigmoid, a), da);
      case Op::erf: {
        const Id bell = graph_.apply(Op::exp, graph_.apply(Op::negate, times(a, a)));
        return chain(times(graph_.constant(2 * std::numbers::inv_sqrtpi), bell), da);
      }
      case Op::gelu: return chain(graph_.apply(Op::gelu_slope, a), da);
      case Op::silu: return chain(graph_.apply(Op::silu_slope, a), da);
      case Op::gelu_slope:
        return chain(parse(graph_, "exp(x * x / -2) * (2 - x * x) / sqrt(2 * pi)", {{"x", a}}), da);
      case Op::silu_slope:
        return chain(parse(graph_, "sigmoid(x) * sigmoid(-x) * (2 + x * (1 - 2 * sigmoid(x)))", {{"x", a}}),
                     da);
      case Op::constant:
      case Op::input:
      case Op::scalar:
      case Op::sign:
      case Op::floor:
      case Op::less:
      case Op::less_equal:
      case Op::equal:
      case Op::not_equal:
      case Op::logical_and:
      case Op::logical_or: break;
    }
    return zero_;
  }

 private:
  // Where a value that is never negative is 0, its root is at a minimum, as a norm is at a row of zeros. The
  // slope there is 0, as that of abs is, and not infinity * 0.
  Id flat_at_minimum(Id radicand, Id root, Id slope) {
    return signs_[radicand] == Sign::never_negative ? graph_.apply(Op::select, root, slope, zero_) : slope;
  }

  // A tie goes to the constant, so max(x, 0) and max(0, x) both have slope 0 at 0, as ReLU has.
  Id max_slope(Id a, Id b, Id da, Id db) {
    if (da == zero_) return graph_.apply(Op::select, graph_.apply(Op::less, a, b), db, da);
    return graph_.apply(Op::select, graph_.apply(Op::less, b, a), da, db);
  }

  // Returns side / (a² + b²). The point is scaled first, so that no square overflows or underflows. At the
  // origin the result is 0, as the slope of a norm is, and at infinity it is its limit. Only those two
  // sizes equal their halves.
  Id over_squared_radius(Id side, Id a, Id b) {
    Names names{{"side", side}, {"a", a}, {"b", b}};
    const Id size = parse(graph_, "max(abs(a), abs(b))", names);
    names["size"] = size;
    return parse(graph_, "size == size / 2 ? 0 : side / size / ((a / size)^2 + (b / size)^2) / size", names);
  }

  Id power_by_base(Id a, Id b) {
    if (graph_.is_constant(b, 0)) return zero_;
    return times(b, graph_.apply(Op::power, a, graph_.apply(Op::subtract, b, one_)));
  }

  Id power_by_exponent(Id a, Id y) {
    return graph_.apply(Op::select, y, times(y, graph_.apply(Op::log, a)), zero_);
  }

  // Returns `factor` * `inner`. If `inner` is a choice with a branch of 0, the factor moves into the
  // branches. So sqrt(relu(x)) has the slope 0 below 0, and not infinity * 0.
  Id chain(Id factor, Id inner) {
    if (graph_.is_constant(inner, 0) || graph_.is_constant(factor, 0)) return zero_;
    const Node node = graph_[inner];
    const auto [condition, yes, no] = node.operands;
    if (node.op == Op::select && (yes == zero_ || no == zero_)) {
      return graph_.apply(Op::select, condition, chain(factor, yes), chain(factor, no));
    }
    return times(factor, inner);
  }

  Id sum(Id a, Id b) {
    if (a == zero_) return b;
    return b == zero_ ? a : graph_.apply(Op::add, a, b);
  }

  Id times(Id a, Id b) { return graph_.apply(Op::multiply, a, b); }
  Id inverse(Id a) { return graph_.apply(Op::divide, one_, a); }

  Graph& graph_;
  std::vector<Sign> signs_;
  Id zero_;
  Id one_;
};

}  // namespace

Id differentiate(Graph& graph, Id root, Id variable, std::span<const Sign> inputs) {
  Rules rules(graph, signs_up_to(graph, root, inputs));
  std::vector<Id> slopes(root + 1, graph.constant(0));
  for (Id id = 0; id <= root; ++id) {
    const Node node = graph[id];
    if (id == variable) {
      slopes[id] = graph.constant(1);
    } else if (arity(node.op) > 0) {
      slopes[id] =
          rules.slope(id, slopes[node.operands[0]], slopes[node.operands[1]], slopes[node.operands[2]]);
    }
  }
  return slopes[root];
}

ChainRule chain_rule(const Program& program, std::size_t input, std::span<const Sign> signs) {
  Graph graph;
  const std::vector<Id> inputs = graph.inputs(signs.size() + 2);
  const Id change = inputs.back();
  const Id result = graph.call(program, inputs)[0];
  const Id slope =
      graph.substitute(differentiate(graph, result, inputs[input], signs), result, inputs[signs.size()]);
  const Node node = graph[slope];
  if (node.op != Op::select)
    return {graph.program({slope}), graph.program({graph.apply(Op::multiply, change, slope)})};
  const auto is_flat = [&](Id side) { return graph.is_constant(side, 0); };
  const auto times_change = [&](Id side) {
    return is_flat(side) ? side : graph.apply(Op::multiply, change, side);
  };
  const Id yes = times_change(node.operands[1]);
  const Id no = times_change(node.operands[2]);
  const Node test = graph[node.operands[0]];
  const bool gates = test.op == Op::less && is_flat(test.operands[0]) && is_flat(no);
  const Id product = gates ? graph.apply(Op::gate, test.operands[1], yes)
                           : graph.apply(Op::select, node.operands[0], yes, no);
  return {graph.program({slope}), graph.program({product}), is_flat(yes) || is_flat(no)};
}

}  // namespace flatnet::expr
