#include "embed/formula_code.hpp"

#include <numbers>
#include <span>

#include "opencl/functions.hpp"

namespace flatnet::embed {
namespace {

using expr::Op;

std::string negated(const std::string& value) { return fmt::format("-{}", value); }

/// A slope is flat past these bounds, where an infinite factor would give NaN.
std::string bounded(const std::string& value) {
  return fmt::format("{0} < -1000 ? -1000 : {0} > 1000 ? 1000 : {0}", value);
}

class FormulaWriter {
 public:
  explicit FormulaWriter(CodeText& code) : code_(code) {}

  std::vector<std::string> results_of(const expr::Program& program, const std::vector<std::string>& inputs) {
    std::vector<std::string> names(program.nodes.size());
    for (std::size_t id = 0; id < names.size(); ++id) {
      if (program.nodes[id].op == Op::input) names[id] = inputs[program.nodes[id].index];
    }
    // Each side of a choice writes out what it needs. A choice that several nodes need comes first, or nested
    // ones would double the text at every level.
    std::vector<std::size_t> readers(names.size());
    std::vector<bool> chooses(names.size());
    for (std::size_t id = 0; id < names.size(); ++id) {
      const expr::Node& node = program.nodes[id];
      chooses[id] = node.op == Op::select;
      for (const expr::Id operand : std::span(node.operands).first(arity(node.op))) {
        ++readers[operand];
        chooses[id] = chooses[id] || chooses[operand];
      }
    }
    for (expr::Id id = 0; id < names.size(); ++id) {
      if (chooses[id] && readers[id] > 1) value_of(program, id, names);
    }
    std::vector<std::string> values;
    for (const expr::Id output : program.outputs) {
      const std::string value = value_of(program, output, names);
      values.push_back(program.nodes[output].op == Op::input ? declare(value) : value);
    }
    return values;
  }

 private:
  /// A true lane of a vector is -1.
  [[nodiscard]] std::string truth(const std::string& condition) const {
    return code_.in_lanes() ? fmt::format("{} ? (vec)(1) : (vec)(0)", condition) : condition;
  }

  std::string operation(Op op, const std::string& a, const std::string& b) {
    if (code_.is_opencl() && opencl::has_function(op)) {
      code_.require(op);
      return fmt::format("{}({})", opencl::function_name(op), a);
    }
    switch (op) {
      case Op::negate: return negated(a);
      case Op::abs: return fmt::format("{0} < 0 ? -{0} : {0}", a);
      case Op::sign: return fmt::format("{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", a);
      case Op::sigmoid: {
        const std::string small = declare(code_.call("exp", negated(code_.call("fabs", a))));
        return fmt::format("({0} < 0 ? {1} : 1) / (1 + {1})", a, small);
      }
      case Op::softplus:
        return fmt::format("({0} < 0 ? 0 : {0}) + {1}", a,
                           code_.call("log1p", code_.call("exp", negated(code_.call("fabs", a)))));
      // Past -1000 both are 0, where an infinite factor would give NaN.
      case Op::gelu:
        return fmt::format("{0} < -1000 ? 0 : {0} * ({1} / 2)", a,
                           code_.call("erfc", fmt::format("{} * {}", a, code_.number(-std::sqrt(0.5)))));
      case Op::silu: return fmt::format("{0} < -1000 ? 0 : {0} * ({1})", a, operation(Op::sigmoid, a, b));
      case Op::gelu_slope: {
        const std::string x = declare(bounded(a));
        return fmt::format("{} / 2 + {} * {} * {}",
                           code_.call("erfc", fmt::format("{} * {}", x, code_.number(-std::sqrt(0.5)))), x,
                           code_.number(std::numbers::inv_sqrtpi / std::numbers::sqrt2),
                           code_.call("exp", fmt::format("{0} * {0} / -2", x)));
      }
      case Op::silu_slope: {
        const std::string x = declare(bounded(a));
        const std::string share = declare(operation(Op::sigmoid, x, b));
        const std::string rest = declare(operation(Op::sigmoid, declare(negated(x)), b));
        return fmt::format("{} * (1 + {} * {})", share, x, rest);
      }
      case Op::relu: return fmt::format("{0} < 0 ? 0 : {0}", a);
      case Op::power: return code_.call(code_.in_lanes() ? "power" : "pow", a + ", " + b);
      case Op::min: return fmt::format("{0} < {1} || {0} != {0} ? {0} : {1}", a, b);
      case Op::max: return fmt::format("{0} > {1} || {0} != {0} ? {0} : {1}", a, b);
      case Op::logical_and:
      case Op::logical_or: return truth(fmt::format("{} != 0 {} {} != 0", a, traits(op).symbol, b));
      case Op::gate: return fmt::format("{} > 0 ? {} : 0", a, b);
      case Op::floor:
      case Op::sqrt:
      case Op::exp:
      case Op::expm1:
      case Op::log:
      case Op::log1p:
      case Op::log2:
      case Op::log10:
      case Op::sin:
      case Op::cos:
      case Op::atan:
      case Op::sinh:
      case Op::cosh:
      case Op::tanh:
      case Op::erf: return code_.call(traits(op).function, a);
      case Op::add:
      case Op::subtract:
      case Op::multiply:
      case Op::divide: return fmt::format("{} {} {}", a, traits(op).symbol, b);
      case Op::less:
      case Op::less_equal:
      case Op::equal:
      case Op::not_equal: return truth(fmt::format("{} {} {}", a, traits(op).symbol, b));
      case Op::constant:
      case Op::input:
      case Op::scalar:
      case Op::select: break;
    }
    return a;
  }

  std::string declare(const std::string& value) {
    code_.line("const {} t{} = {};", code_.cell(), temporaries_, value);
    return fmt::format("t{}", temporaries_++);
  }

  /// The name of a node's value, which it works out unless `names` has it. For one row, a choice computes
  /// only the side that it takes, since the other may overflow, and the program may trap that.
  std::string value_of(const expr::Program& program, expr::Id id, std::vector<std::string>& names) {
    if (!names[id].empty()) return names[id];
    const expr::Node& node = program.nodes[id];
    if (node.op == Op::constant) return code_.shared(code_.number(node.value));
    const std::string a = value_of(program, node.operands[0], names);
    if (node.op != Op::select) {
      const std::string b = arity(node.op) == 2 ? value_of(program, node.operands[1], names) : "";
      return names[id] = declare(operation(node.op, a, b));
    }
    if (code_.in_lanes()) {
      const std::string taken = value_of(program, node.operands[1], names);
      const std::string other = value_of(program, node.operands[2], names);
      return names[id] = declare(fmt::format("{} != 0 ? {} : {}", a, taken, other));
    }
    names[id] = fmt::format("t{}", temporaries_++);
    code_.line("{} {};", code_.cell(), names[id]);
    for (const std::size_t side : {1, 2}) {
      side == 1 ? code_.open(fmt::format("if ({} != 0)", a)) : code_.otherwise();
      std::vector<std::string> within = names;
      code_.line("{} = {};", names[id], value_of(program, node.operands[side], within));
    }
    code_.close();
    return names[id];
  }

  CodeText& code_;
  std::size_t temporaries_ = 0;
};

}  // namespace

std::vector<std::string> write_formulas(CodeText& code, const expr::Program& program,
                                        const std::vector<std::string>& inputs) {
  return FormulaWriter(code).results_of(program, inputs);
}

}  // namespace flatnet::embed
