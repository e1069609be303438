#include "codegen/opencl_library.hpp"

#include <fmt/format.h>

#include "expr/literal.hpp"
#include "math/trace.hpp"

namespace flatnet::codegen {
namespace {

/// Returns an instruction's format string. {0} to {3} are its operands, and {4} is its detail.
std::string_view pattern_of(math::Code code) {
  switch (code) {
    using enum math::Code;
    case add: return "{0} + {1}";
    case subtract: return "{0} - {1}";
    case multiply: return "{0} * {1}";
    case divide: return "{0} / {1}";
    case mul_add: return "MULTIPLY_ADD({0}, {1}, {2})";
    case square_root: return "sqrt({0})";
    case round_down: return "floor({0})";
    case magnitude: return "fabs({0})";
    case at_most: return "{1} < {0} ? {1} : {0}";
    case at_least: return "{1} > {0} ? {1} : {0}";
    case bit_and: return "OF_BITS(BITS({0}) & BITS({1}))";
    case bit_or: return "OF_BITS(BITS({0}) | BITS({1}))";
    case bit_xor: return "OF_BITS(BITS({0}) ^ BITS({1}))";
    case add_bits: return "OF_BITS(BITS({0}) + BITS({1}))";
    case subtract_bits: return "OF_BITS(BITS({0}) - BITS({1}))";
    case shift_left: return "OF_BITS(BITS({0}) << {4})";
    case shift_right: return "OF_BITS(BITS({0}) >> {4})";
    case choose: return "{0} {4} {1} ? {2} : {3}";
    case library_beyond: return "{4}_beyond({0}, {1}, {2})";
    case constant:
    case foreign: break;
  }
  return "x";
}

std::string detail_of(const math::Instruction& instruction) {
  constexpr std::array comparisons{"<", "<=", "==", "!="};
  if (instruction.code == math::Code::choose) return comparisons.at(instruction.detail);
  if (instruction.code != math::Code::library_beyond) return std::to_string(instruction.detail);
  return std::string(traits(static_cast<expr::Op>(instruction.detail)).function);
}

}  // namespace

std::string function_text(expr::Op op, DType type) {
  math::Trace trace(type);
  const math::Traced x(trace, trace.add({math::Code::foreign}));
  const math::Traced y = arity(op) == 2 ? math::Traced(trace, trace.add({math::Code::foreign})) : x;
  const math::Id result = trace_operation(op, x, y).id(trace);
  std::string text =
      fmt::format("\nINLINE vec {}_of(vec x{}) {{\n", name_of(op), arity(op) == 2 ? ", vec y" : "");
  std::vector<std::string> names;
  for (const math::Instruction& instruction : trace.instructions()) {
    if (instruction.arity == 0) {
      const bool is_constant = instruction.code == math::Code::constant;
      names.push_back(is_constant     ? fmt::format("((vec)({}))", expr::literal(instruction.value(), type))
                      : names.empty() ? "x"
                                      : "y");
      continue;
    }
    const auto [a, b, c, d] = instruction.operands;
    const std::string value = fmt::format(fmt::runtime(pattern_of(instruction.code)), names[a], names[b],
                                          names[c], names[d], detail_of(instruction));
    names.push_back(fmt::format("t{}", names.size()));
    text += fmt::format("  const vec {} = {};\n", names.back(), value);
  }
  return text + fmt::format("  return {};\n}}\n", names[result]);
}

}  // namespace flatnet::codegen
