// Exports a network as a C99 header or source file that contains its weights.
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "embed/parts.hpp"
#include "flatnet/embed.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

std::string weight_array(const Network& network, std::string_view name, const embed::Parts& parts) {
  require_finite_weights(network.flat());
  const std::vector<double>& weights = network.flat().weights;
  if (weights.empty()) return "";
  std::string numbers;
  for (std::size_t i = 0; i < weights.size(); ++i)
    numbers +=
        fmt::format("{}{},", i % 6 == 0 ? "\n  " : " ", expr::literal(weights[i], network.precision()));
  return fmt::format("\nstatic const {} {}_flat_weights[{}_WEIGHTS] = {{{}\n}};\n", parts.real, name,
                     parts.capitals, numbers);
}

std::string c_file(const Network& network, std::string_view name, bool is_header) {
  const DefaultVectorFloats floats;
  const embed::Parts parts(network, name);
  const std::string array = weight_array(network, name, parts);
  std::string functions;
  bool uses_math = false;
  const auto define = [&](const std::string& comment, const std::string& head, const std::string& body) {
    functions += fmt::format("\n/* {} */\n", comment);
    functions += is_header ? fmt::format("static inline {} {{\n", head) : fmt::format("{0};\n{0} {{\n", head);
    functions += body + "}\n";
  };
  const auto define_planned = [&](const std::string& comment, const embed::Function& function) {
    const codegen::CodeText body = embed::row_code(function.plan, codegen::Dialect::c);
    uses_math |= body.uses_math();
    const std::string weights =
        array.empty() ? "" : fmt::format("  const {}* const weights = {}_flat_weights;\n", parts.real, name);
    define(comment, fmt::format("void {}_{}({})", name, function.name, function.parameters),
           weights + body.text());
  };
  for (const embed::Function& function : parts.row_functions) {
    define_planned(fmt::format("One row{}, in {} of stack.",
                               function.is_jacobian() ? " with its Jacobian, as [output][input]" : "",
                               bytes_text(function.bytes())),
                   function);
  }
  functions += parts.why_no_step;
  if (parts.stepping) {
    const embed::Stepping& stepping = *parts.stepping;
    const embed::StreamCode stream = embed::stream_code(parts, stepping, codegen::Dialect::c);
    functions += stream.declarations;
    define("The size of a state, for callers that do not see its type.",
           fmt::format("long {}_state_bytes(void)", name),
           fmt::format("  return (long)sizeof({}_state);\n", name));
    define("Starts a stream.", fmt::format("void {0}_reset({0}_state* state)", name), stream.reset);
    define_planned("A part of the step function: from [memories, inputs] to [memories, outputs].",
                   stepping.advance);
    define(fmt::format("One step of a stream, in {} of stack.", bytes_text(stepping.bytes())),
           fmt::format("void {0}_step({0}_state* state, {1})", name, stepping.advance.parameters),
           stream.step);
  }
  const std::string text =
      fmt::format("{}{}{}{}", uses_math ? "#include <math.h>\n\n" : "", parts.sizes, array, functions);
  const std::string_view title = "/* A network from flatnet, in C99. */\n";
  if (is_header)
    return fmt::format("{0}#ifndef {1}_NETWORK_H\n#define {1}_NETWORK_H\n\n{2}\n#endif\n", title,
                       parts.capitals, text);
  return fmt::format("{}{}", title, text);
}

}  // namespace

std::string to_c_header(const Network& network, std::string_view name) { return c_file(network, name, true); }

std::string to_c_source(const Network& network, std::string_view name) {
  return c_file(network, name, false);
}

}  // namespace flatnet
