#include <array>

#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "embed/parts.hpp"
#include "flatnet/embed.hpp"
#include "opencl/functions.hpp"
#include "opencl/source.hpp"

namespace flatnet {
namespace {

constexpr std::size_t embedded_rows = 16;
/// With more, the lanes would take too much of a CPU driver's stack.
constexpr std::size_t most_values_in_lanes = limits::embedded_values / 4;

constexpr std::string_view start_of_lanes = R"(
/* The rest is for several rows at a time. Give its kernel a small local size, such as 16, since a CPU's driver may
 * keep that kernel's arrays for a whole work-group on one stack. */
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wpsabi"
#endif
)";
constexpr std::string_view end_of_lanes = "\n#ifdef __clang__\n#pragma clang diagnostic pop\n#endif\n";

/// Starts each name that the kernel files and the generated code define with the network's, so that they can
/// share a program with other networks and with the user's own names.
std::string with_own_names(std::string_view text, std::string_view name, std::string_view capitals) {
  constexpr std::string_view capital_letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  const std::string letters = fmt::format("{}abcdefghijklmnopqrstuvwxyz", capital_letters);
  constexpr auto defined =
      std::to_array<std::string_view>({"real", "vec", "power", "add_units", "add_product"});
  std::string result;
  while (!text.empty()) {
    const bool is_comment = text.starts_with("//") || text.starts_with("/*");
    const std::string_view word = text.substr(
        0, is_comment ? text.find('\n') : std::max<std::size_t>(1, text.find_first_not_of(letters)));
    text.remove_prefix(word.size());
    const bool is_macro = word[0] >= 'A' && word[0] <= 'Z' &&
                          word.find_first_not_of(capital_letters) == std::string_view::npos &&
                          word != "NAN" && word != "INFINITY";
    const bool is_function = word.ends_with("_of") || word.ends_with("_beyond") || word.ends_with("_by_lane");
    if (is_macro) result += fmt::format("{}_", capitals);
    if (!is_comment && (is_function || std::ranges::count(defined, word) > 0))
      result += fmt::format("{}_", name);
    result += word;
  }
  return result;
}

}  // namespace

std::string to_opencl_c(const Network& network, std::string_view name) {
  const DefaultVectorFloats floats;
  const embed::Parts parts(network, name);
  // Past its stack, a CPU driver crashes without a word.
  if (parts.run.values > limits::embedded_values) {
    fail("a row of this network needs {} values of private memory; a function for a kernel may use {}",
         parts.run.values, limits::embedded_values);
  }
  const bool is_wide = network.precision() == DType::f64;
  const auto own = [&](std::string_view text) { return with_own_names(text, name, parts.capitals); };
  std::string helpers = fmt::format(
      "\n#define LANES ROWS\n#define FLOAT64 {0:d}\ntypedef {1} real;\ntypedef {1}{2} vec;\n\n{3}\n{4}",
      is_wide, parts.real, embedded_rows, opencl::kernel_file("functions.cl"),
      opencl::kernel_file("embedded.cl"));
  std::set<expr::Op> defined;
  std::string for_one;
  std::string for_several;
  for (const embed::Function* function : {&parts.run, &parts.jacobian}) {
    const bool is_jacobian = function == &parts.jacobian;
    if (function->values > limits::embedded_values) {
      for_one += fmt::format("\n/* A Jacobian is left out, since it would need {} of private memory. */\n",
                             bytes_text(function->bytes()));
      continue;
    }
    const std::string parameters =
        fmt::format("global const {}* weights, {}", parts.real, function->parameters);
    for_one +=
        fmt::format("\n/* One row{}, in {} of private memory. */\n{}void {}_{}({}) {{\n{}}}\n",
                    is_jacobian ? " with its Jacobian, as [output][input]" : "",
                    bytes_text(function->bytes()), is_jacobian ? "static inline " : "", name, function->name,
                    parameters, embed::row_code(function->plan, embed::Dialect::opencl).text());
    for_several += fmt::format("\n{}_OWN_FRAME void {}_{}_rows({}) {{\n", parts.capitals, name,
                               function->name, parameters);
    if (function->values > most_values_in_lanes) {
      for_several += fmt::format(
          "  for (int r = 0; r < {0}_ROWS; ++r)\n    {1}_{2}(weights, inputs + r * {0}_INPUTS, outputs + r * "
          "{0}_OUTPUTS{3});\n}}\n",
          parts.capitals, name, function->name,
          is_jacobian ? fmt::format(", jacobian + r * {}", network.inputs() * network.outputs()) : "");
      continue;
    }
    const embed::CodeText body = embed::row_code(function->plan, embed::Dialect::opencl_lanes);
    for (const expr::Op op : body.functions()) {
      if (defined.insert(op).second) helpers += opencl::function_text(op, network.precision());
    }
    for_several += own(body.text()) + "}\n";
  }
  return fmt::format("/* A network from flatnet, in OpenCL C. */\n{}{}#define {}_ROWS {}\n{}{}{}{}{}",
                     is_wide ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "", parts.sizes,
                     parts.capitals, embedded_rows, for_one, start_of_lanes, own(helpers), for_several,
                     end_of_lanes);
}

}  // namespace flatnet
