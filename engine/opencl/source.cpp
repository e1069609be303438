#include "opencl/source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/code_text.hpp"
#include "codegen/opencl_library.hpp"

namespace flatnet::opencl {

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
          {"CPU_STYLE", flag(tuning.style == Style::cpu)},
          {"FLOAT64", flag(type == DType::f64)},
          {"TILE", scope},
          {"TEAM_OF_ONE", flag(team == Team::work_item)},
          {"TEAM_OF_GRID", flag(team == Team::grid)},
          {"TEAM_RANK", team == Team::work_item ? "0" : "get_" + scope + "_id(0)"},
          {"TEAM_SIZE", team == Team::work_item ? "1"
                        : team == Team::group   ? "ITEMS"
                                                : "get_global_size(0)"}});
  include("functions.cl");
  include("common.cl");
  if (tuning.style == Style::cpu) return;
  append("\n");
  define({{"ITEMS", std::to_string(tuning.group_size)}, {"SUB_GROUPS", flag(tuning.sub_groups)}});
  for (const char* const file : {"group.cl", "block_layout.cl", "block_slabs.cl"}) include(file);
}

void Source::include(std::string_view file) {
  append("\n");
  append(codegen::kernel_file(file));
}

void Source::define(const Macros& macros) {
  for (const auto& [name, replacement] : macros) append(fmt::format("#define {} {}\n", name, replacement));
}

void Source::instantiate_all(const std::vector<std::string_view>& files, const Macros& macros) {
  append("\n");
  define(macros);
  for (const std::string_view file : files) append(codegen::kernel_file(file));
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
                     {"ZEROS", "0"},
                     {"HAS_SEGMENT", "1"},
                     {"RESULT_ROW(row)", "(row)"},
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

void Source::require(expr::Op op) {
  if (required_.insert(op).second) append(codegen::function_text(op, type_));
}

void Source::function(std::string_view name, const expr::Program& program, std::size_t inputs,
                      std::size_t scalars) {
  std::vector<std::string> names(inputs + scalars);
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("x{}", i);
  codegen::CodeText body(codegen::Dialect::kernel, type_);
  const std::vector<std::string> results =
      write_formulas(body, program, names, {names.end() - static_cast<std::ptrdiff_t>(scalars), names.end()});
  const bool single = results.size() == 1;
  for (std::size_t i = 0; i < results.size(); ++i)
    body.line("{} {};", single ? "return" : fmt::format("results[{}] =", i), results[i]);
  for (const expr::Op op : body.functions()) require(op);
  for (std::string& parameter : names) parameter.insert(0, "vec ");
  if (!single) names.insert(names.begin(), "vec* results");
  append(fmt::format("\nINLINE {} {}({}) {{\n{}}}\n", single ? "vec" : "void", name, fmt::join(names, ", "),
                     body.text()));
}

}  // namespace flatnet::opencl
