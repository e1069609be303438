#include "opencl/source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include "expr/literal.hpp"
#include "opencl/functions.hpp"

namespace flatnet::opencl {
namespace {

using expr::Op;

std::string operation(Op op, const std::string& a, const std::string& b, const std::string& c) {
  const auto infix = [&] { return fmt::format("{} {} {}", a, traits(op).symbol, b); };
  const auto truth = [](const std::string& condition) { return condition + " ? ONE : ZERO"; };
  switch (op) {
    case Op::negate: return "-" + a;
    case Op::abs: return fmt::format("fabs({})", a);
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::divide: return infix();
    case Op::power: return fmt::format("power({}, {})", a, b);
    case Op::min: return fmt::format("smaller({}, {})", a, b);
    case Op::max: return fmt::format("larger({}, {})", a, b);
    case Op::less:
    case Op::less_equal:
    case Op::equal:
    case Op::not_equal: return truth(infix());
    case Op::logical_and: return truth(fmt::format("{} != ZERO && {} != ZERO", a, b));
    case Op::logical_or: return truth(fmt::format("{} != ZERO || {} != ZERO", a, b));
    case Op::gate: return fmt::format("{} > ZERO ? {} : ZERO", a, b);
    case Op::select: return fmt::format("{} != ZERO ? {} : {}", a, b, c);
    case Op::floor:
    case Op::sqrt:
    case Op::relu: return fmt::format("{}({})", traits(op).function, a);
    case Op::sign:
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
    case Op::sigmoid:
    case Op::softplus:
    case Op::erf:
    case Op::gelu:
    case Op::gelu_slope:
    case Op::silu:
    case Op::silu_slope: return fmt::format("{}({})", function_name(op), a);
    case Op::constant:
    case Op::input:
    case Op::scalar: break;
  }
  return a;
}

}  // namespace

std::string repeated(std::size_t count, std::string_view pattern) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += fmt::format(fmt::runtime(pattern), i);
  return text;
}

Source::Source(DType type, const Tuning& tuning, Team team, std::string_view index_type) : type_(type) {
  if (type == DType::f64) append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n");
  append(fmt::format("typedef {0} real;\ntypedef {0}{1} vec;\ntypedef {2} idx;\n",
                     type == DType::f64 ? "double" : "float", tuning.lanes, index_type));
  const std::string scope = team == Team::group ? "local" : "global";
  define({{"LANES", std::to_string(tuning.lanes)},
          {"CPU_STYLE", tuning.style == Style::cpu ? "1" : "0"},
          {"FLOAT64", type == DType::f64 ? "1" : "0"},
          {"TILE", scope},
          {"TEAM_OF_ONE", team == Team::item ? "1" : "0"},
          {"TEAM_OF_GRID", flag(team == Team::grid)},
          {"TEAM_RANK", team == Team::item ? "0" : "get_" + scope + "_id(0)"},
          {"TEAM_SIZE", team == Team::item ? "1" : "get_" + scope + "_size(0)"}});
  include("functions.cl");
  include("common.cl");
  if (tuning.style == Style::cpu) return;
  append("\n");
  define({{"ITEMS", std::to_string(tuning.group_size)}, {"SUB_GROUPS", flag(tuning.sub_groups)}});
  include("group.cl");
}

void Source::include(std::string_view file) {
  append("\n");
  append(kernel_file(file));
}

void Source::define(const Macros& macros) {
  for (const auto& [name, replacement] : macros) append(fmt::format("#define {} {}\n", name, replacement));
}

void Source::instantiate(std::initializer_list<std::string_view> files, const Macros& macros) {
  append("\n");
  define(macros);
  for (const std::string_view file : files) append(kernel_file(file));
  for (const auto& [name, replacement] : macros)
    append(fmt::format("#undef {}\n", name.substr(0, name.find('('))));
}

void Source::product(Macros macros) {
  const Macros plain{{"GROUPS", "1"},
                     {"PASSES", "1"},
                     {"SEGMENTS", "1"},
                     {"TAPS", "1"},
                     {"TAP_STEP", "0"},
                     {"PADDED", "0"},
                     {"ON_INPUT(i, tap)", "1"},
                     {"DEPTHWISE", "0"},
                     {"START(row, column, count)", "ZERO"}};
  for (const auto& macro : plain) {
    if (std::ranges::count(macros, macro.first, &Macros::value_type::first) == 0) macros.push_back(macro);
  }
  instantiate("product.cl", macros);
}

void Source::rule(const expr::Program& program, std::size_t scalars) {
  function("rule", program, 4, scalars);
  instantiate("rule.cl", {{"RULE(values, gradient)",
                           fmt::format("rule(values, values[0], values[1], values[2], gradient{})",
                                       repeated(scalars, ", (vec)(scalars[{}])"))}});
}

void Source::require(Op op) {
  if (required_.insert(op).second) append(function_text(op, type_));
}

void Source::function(std::string_view name, const expr::Program& program, std::size_t inputs,
                      std::size_t scalars) {
  for (const expr::Node& node : program.nodes) {
    if (has_function(node.op)) require(node.op);
  }
  const bool single = program.outputs.size() == 1;
  std::vector<std::string> parameters;
  if (!single) parameters.emplace_back("vec* results");
  for (std::size_t i = 0; i < inputs; ++i) parameters.push_back(fmt::format("vec x{}", i));
  for (std::size_t i = 0; i < scalars; ++i) parameters.push_back(fmt::format("vec s{}", i));
  append(fmt::format("\nINLINE {} {}({}) {{\n", single ? "vec" : "void", name, fmt::join(parameters, ", ")));
  std::vector<std::string> names(program.nodes.size());
  for (std::size_t id = 0; id < program.nodes.size(); ++id) {
    const expr::Node& node = program.nodes[id];
    if (node.op == Op::constant) {
      names[id] = fmt::format("(vec)({})", expr::literal(node.value, type_));
    } else if (arity(node.op) == 0) {
      names[id] = fmt::format("{}{}", node.op == Op::input ? 'x' : 's', node.index);
    } else {
      const auto [a, b, c] = node.operands;
      append(fmt::format("  const vec t{} = {};\n", id, operation(node.op, names[a], names[b], names[c])));
      names[id] = fmt::format("t{}", id);
    }
  }
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    append(fmt::format("  {} {};\n", single ? "return" : fmt::format("results[{}] =", i),
                       names[program.outputs[i]]));
  }
  append("}\n");
}

}  // namespace flatnet::opencl
