// The one printer of formulas, for every dialect of C and OpenCL C. A new operation needs a case in
// `operation`.
#include <algorithm>
#include <numbers>

#include "codegen/code_text.hpp"
#include "codegen/opencl_library.hpp"

namespace flatnet::codegen {
namespace {

using expr::Op;
using Names = std::vector<std::string>;

std::string negated(const std::string& value) { return fmt::format("-{}", value); }

/// Clamps the argument of GELU's or SiLU's slope. The slope is constant beyond these bounds, and an infinite
/// argument would give NaN.
std::string bounded(const std::string& value) {
  return fmt::format("{0} < -1000 ? -1000 : {0} > 1000 ? 1000 : {0}", value);
}

class FormulaWriter {
 public:
  FormulaWriter(CodeText& code, const expr::Program& program) : code_(code), program_(program) {}

  Names results(const Names& inputs, const Names& scalars) {
    Names names(program_.nodes.size());
    const std::vector<std::size_t> readers = program_.reader_counts();
    std::vector<bool> has_choice(names.size());
    for (expr::Id id = 0; id < names.size(); ++id) {
      const expr::Node& node = program_.nodes[id];
      if (node.op == Op::input) names[id] = inputs.at(node.index);
      if (node.op == Op::scalar) names[id] = scalars.at(node.index);
      has_choice[id] = node.op == Op::select ||
                       std::ranges::any_of(node.reads(), [&](expr::Id each) { return has_choice[each]; });
      // A kernel computes every node, in order. Embedded code computes a node where it is needed, perhaps
      // once in each branch of a choice. Nested choices would then double the text at every level, so a
      // shared node that contains a choice comes first.
      if (in_kernel_ || (has_choice[id] && readers[id] > 1)) value_of(id, names);
    }
    Names values;
    for (const expr::Id output : program_.outputs) {
      // Embedded code may overwrite an input while it stores the results, so it copies that input first.
      const std::string value = value_of(output, names);
      values.push_back(!in_kernel_ && program_.nodes[output].op == Op::input ? declare(value) : value);
    }
    return values;
  }

 private:
  /// Turns a condition into 0 or 1. A comparison of vectors gives -1 in the lanes where it holds.
  [[nodiscard]] std::string truth(const std::string& condition) const {
    return code_.uses_vectors() ? fmt::format("{} ? (vec)(1) : (vec)(0)", condition) : condition;
  }

  /// Returns the expression for an operation on the named values `a` and `b`. It may declare parts of it.
  std::string operation(Op op, const std::string& a, const std::string& b) {
    if (code_.is_opencl() && has_function(op)) {
      code_.require(op);
      return fmt::format("{}_of({})", name_of(op), arity(op) == 2 ? a + ", " + b : a);
    }
    // A kernel calls a function, most of them in cl/common.cl. Embedded code has to do without that file.
    const auto call_or_inline = [&](std::string_view call, std::string_view expression) {
      return fmt::format(fmt::runtime(in_kernel_ ? call : expression), a, b);
    };
    const auto twice_normal_below = [&](const std::string& x) {
      return code_.call("erfc", fmt::format("{} * {}", x, code_.number(-std::sqrt(0.5))));
    };
    switch (op) {
      case Op::negate: return negated(a);
      case Op::abs: return call_or_inline("fabs({0})", "{0} < 0 ? -{0} : {0}");
      case Op::relu: return call_or_inline("relu({0})", "{0} < 0 ? 0 : {0}");
      case Op::min: return call_or_inline("smaller({0}, {1})", "{0} < {1} || {0} != {0} ? {0} : {1}");
      case Op::max: return call_or_inline("larger({0}, {1})", "{0} > {1} || {0} != {0} ? {0} : {1}");
      case Op::power: return code_.call(code_.uses_vectors() ? "power" : "pow", a + ", " + b);
      case Op::atan2: return code_.call("atan2", a + ", " + b);
      case Op::fmod: return code_.call(code_.is_opencl() ? "fmod_of" : "fmod", a + ", " + b);
      case Op::gate: return fmt::format("{0} > {2} ? {1} : {2}", a, b, zero_);
      case Op::add:
      case Op::subtract:
      case Op::multiply:
      case Op::divide: return fmt::format("{} {} {}", a, traits(op).symbol, b);
      case Op::less:
      case Op::less_equal:
      case Op::equal:
      case Op::not_equal: return truth(fmt::format("{} {} {}", a, traits(op).symbol, b));
      case Op::logical_and:
      case Op::logical_or:
        return truth(fmt::format("{0} != {3} {1} {2} != {3}", a, traits(op).symbol, b, zero_));
      case Op::floor:
      case Op::sqrt:
      // Only C gets to the operations from here on, since OpenCL has flatnet's own functions for them.
      case Op::exp:
      case Op::expm1:
      case Op::log:
      case Op::log1p:
      case Op::log2:
      case Op::log10:
      case Op::sin:
      case Op::cos:
      case Op::asin:
      case Op::acos:
      case Op::atan:
      case Op::sinh:
      case Op::cosh:
      case Op::tanh:
      case Op::erf: return code_.call(traits(op).function, a);
      case Op::sign: return fmt::format("{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", a);
      case Op::sigmoid: {
        const std::string small = declare(code_.call("exp", negated(code_.call("fabs", a))));
        return fmt::format("({0} < 0 ? {1} : 1) / (1 + {1})", a, small);
      }
      case Op::softplus:
        return fmt::format("({0} < 0 ? 0 : {0}) + {1}", a,
                           code_.call("log1p", code_.call("exp", negated(code_.call("fabs", a)))));
      // GELU and SiLU are 0 below -1000. The test keeps -infinity from giving NaN.
      case Op::gelu: return fmt::format("{0} < -1000 ? 0 : {0} * ({1} / 2)", a, twice_normal_below(a));
      case Op::silu: return fmt::format("{0} < -1000 ? 0 : {0} * ({1})", a, operation(Op::sigmoid, a, b));
      case Op::gelu_slope: {
        const std::string x = declare(bounded(a));
        return fmt::format("{} / 2 + {} * {} * {}", twice_normal_below(x), x,
                           code_.number(std::numbers::inv_sqrtpi / std::numbers::sqrt2),
                           code_.call("exp", fmt::format("{0} * {0} / -2", x)));
      }
      case Op::silu_slope: {
        const std::string x = declare(bounded(a));
        const std::string share = declare(operation(Op::sigmoid, x, b));
        const std::string rest = declare(operation(Op::sigmoid, declare(negated(x)), b));
        return fmt::format("{} * (1 + {} * {})", share, x, rest);
      }
      case Op::constant:
      case Op::input:
      case Op::scalar:
      case Op::select: break;
    }
    return a;
  }

  std::string declare(const std::string& value) {
    code_.line("const {} t{} = {};", code_.element(), temporaries_, value);
    return fmt::format("t{}", temporaries_++);
  }

  /// Returns the name of a node's value, and first writes the code for it unless `names` has it. Scalar code
  /// computes only the branch that a choice takes, since the other may overflow, and the user's program may
  /// trap on that.
  std::string value_of(expr::Id id, Names& names) {
    if (!names[id].empty()) return names[id];
    const expr::Node& node = program_.nodes[id];
    if (node.op == Op::constant) return code_.splat(code_.number(node.value));
    const std::string a = value_of(node.operands[0], names);
    if (node.op != Op::select) {
      const std::string b = arity(node.op) == 2 ? value_of(node.operands[1], names) : "";
      return names[id] = declare(operation(node.op, a, b));
    }
    if (code_.uses_vectors()) {
      const std::string taken = value_of(node.operands[1], names);
      const std::string other = value_of(node.operands[2], names);
      return names[id] = declare(fmt::format("{} != {} ? {} : {}", a, zero_, taken, other));
    }
    names[id] = fmt::format("t{}", temporaries_++);
    code_.line("{} {};", code_.element(), names[id]);
    for (const std::size_t side : {1, 2}) {
      side == 1 ? code_.open(fmt::format("if ({} != 0)", a)) : code_.otherwise();
      Names within = names;
      code_.line("{} = {};", names[id], value_of(node.operands[side], within));
    }
    code_.close();
    return names[id];
  }

  CodeText& code_;
  const expr::Program& program_;
  bool in_kernel_ = code_.dialect() == Dialect::kernel;
  std::string_view zero_ = in_kernel_ ? "ZERO" : "0";
  std::size_t temporaries_ = 0;
};

}  // namespace

Names write_formulas(CodeText& code, const expr::Program& program, const Names& inputs,
                     const Names& scalars) {
  return FormulaWriter(code, program).results(inputs, scalars);
}

}  // namespace flatnet::codegen
