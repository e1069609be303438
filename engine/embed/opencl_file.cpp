// Exports a network as OpenCL C functions that the user's own kernel can call.
#include <array>

#include "codegen/opencl_library.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "embed/parts.hpp"
#include "flatnet/embed.hpp"

namespace flatnet {
namespace {

constexpr std::size_t embedded_rows = 16;
/// A function with more scratch runs its rows one by one. Vectors would overflow a CPU driver's stack.
constexpr std::size_t most_values_in_lanes = limits::embedded_values / 4;

/// Prefixes every name that the cl/ files and the generated code define with the network's name. The code can
/// then share a program with other networks and with the user's own names.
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

/// A stream's state is in global memory, so that it lasts from one launch to the next.
std::string stream_functions(const embed::Parts& parts, const embed::Stepping& stepping,
                             const std::string& advance) {
  if (stepping.values() > limits::embedded_values) {
    return fmt::format("\n/* A step function is left out, since it would need {} of private memory. */\n",
                       bytes_text(stepping.bytes()));
  }
  const embed::StreamCode stream = embed::stream_code(parts, stepping, codegen::Dialect::opencl);
  return fmt::format(R"({0}
/* Starts a stream. */
{1}_reset(global {2}_state* state) {{
{3}}}

/* A part of the step function: from [memories, inputs] to [memories, outputs]. */
{1}_advance(global const {4}* weights, {5}) {{
{6}}}

/* One step of a stream takes {7} of private memory. */
{1}_step(global const {4}* weights, global {2}_state* state, {5}) {{
{8}}}
)",
                     stream.declarations,
                     fmt::format("static {}_ONE_OWN_FRAME void {}", parts.capitals, parts.name), parts.name,
                     stream.reset, parts.real, stepping.advance.parameters, advance,
                     bytes_text(stepping.bytes()), stream.step);
}

/// Returns the exported functions for one row, or for several, with the helpers that they call.
std::string section(const Network& network, std::string_view name, const embed::Parts& parts, bool several) {
  const std::string prefix = fmt::format("{}_{}", name, several ? "lanes" : "one");
  const std::string capitals = fmt::format("{}_{}", parts.capitals, several ? "LANES" : "ONE");
  const auto own = [&](std::string_view text) { return with_own_names(text, prefix, capitals); };
  std::string helpers = fmt::format(
      "#define LANES {0}\n#define FLOAT64 {1:d}\ntypedef {2} real;\ntypedef {2}{3} vec;\n\n{4}\n{5}",
      several ? embedded_rows : 1, network.precision() == DType::f64, parts.real,
      several ? std::to_string(embedded_rows) : "", codegen::kernel_file("functions.cl"),
      codegen::kernel_file("embedded.cl"));
  std::set<expr::Op> defined;
  std::string functions;
  const auto body_of = [&](const Plan& plan) {
    const codegen::CodeText body =
        embed::row_code(plan, several ? codegen::Dialect::opencl_lanes : codegen::Dialect::opencl);
    for (const expr::Op op : body.functions()) {
      if (defined.insert(op).second) helpers += codegen::function_text(op, network.precision());
    }
    return own(body.text());
  };
  for (const embed::Function& function : parts.row_functions) {
    const bool is_jacobian = function.is_jacobian();
    if (function.values > limits::embedded_values) {
      functions +=
          fmt::format("\n/* A {} is left out, since a row would need {} of private memory. */\n",
                      is_jacobian ? "Jacobian" : "function for a whole window", bytes_text(function.bytes()));
      continue;
    }
    // A driver compiles a static function only if it is called.
    functions += fmt::format(
        "\n/* A row{} takes {} of private memory. */\n{}{}_OWN_FRAME void {}_{}{}(global const {}* weights, "
        "{}) {{\n",
        is_jacobian ? " with its Jacobian, as [output][input]," : "", bytes_text(function.bytes()),
        several || is_jacobian ? "static " : "", capitals, name, function.name, several ? "_rows" : "",
        parts.real, function.parameters);
    if (several && function.values > most_values_in_lanes) {
      functions += fmt::format(
          "  for (int r = 0; r < {0}_ROWS; ++r)\n    {1}_{2}(weights, inputs + r * {0}_INPUTS, outputs + r * "
          "{0}_OUTPUTS{3});\n}}\n",
          parts.capitals, name, function.name,
          is_jacobian ? fmt::format(", jacobian + r * {}", network.inputs() * network.outputs()) : "");
      continue;
    }
    functions += body_of(function.plan) + "}\n";
  }
  if (!several) functions += parts.why_no_step;
  if (!several && parts.stepping)
    functions += stream_functions(parts, *parts.stepping, body_of(parts.stepping->advance.plan));
  return own(helpers) + functions;
}

}  // namespace

std::string to_opencl_c(const Network& network, std::string_view name) {
  const DefaultVectorFloats floats;
  const embed::Parts parts(network, name);
  // A CPU driver crashes without a message when its stack overflows.
  const std::size_t least = std::min(parts.row_functions.empty() ? none : parts.row_functions[0].values,
                                     parts.stepping ? parts.stepping->values() : none);
  if (least > limits::embedded_values) {
    fail("a row of this network needs {} values of private memory; a function for a kernel may use {}", least,
         limits::embedded_values);
  }
  return fmt::format(
      R"(/* A network from flatnet, in OpenCL C. */
{0}{1}#define {2}_ROWS {3}

/* For one row. */
{4}
/* For {2}_ROWS rows at a time. Give their kernel a small local size, such as 16, since a CPU's driver may keep that
 * kernel's arrays for a whole work-group on one stack. */
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wpsabi"
#endif
{5}
#ifdef __clang__
#pragma clang diagnostic pop
#endif
)",
      network.precision() == DType::f64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "", parts.sizes,
      parts.capitals, embedded_rows, section(network, name, parts, false),
      section(network, name, parts, true));
}

}  // namespace flatnet
