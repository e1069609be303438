#include "expr/activation.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "expr/built_ins.hpp"
#include "expr/parse.hpp"

namespace flatnet {

std::vector<std::string> Activation::built_in_names() {
  std::vector<std::string> names;
  for (const auto& built_in : expr::built_ins()) names.emplace_back(built_in.name);
  return names;
}

namespace expr {
namespace {

Id parse_activation(Graph& graph, const Activation& activation, Id x) {
  const BuiltIn* const built_in = find_built_in(activation.text);
  if (built_in == nullptr && is_name(activation.text) && activation.text != "x") {
    std::string known;
    for (const auto& each : built_ins()) known += fmt::format("{}, ", each.name);
    fail("unknown activation {}: use {}softmax or a formula in x", quote(activation.text), known);
  }
  Names names;
  if (built_in != nullptr) {
    for (const auto& parameter : built_in->parameters)
      names.emplace(parameter.name, graph.constant(parameter.value));
  }
  for (const auto& [name, value] : activation.parameters) {
    if (name == "x" || !is_name(name) || (built_in != nullptr && !names.contains(name))) {
      fail("activation {} cannot have a parameter {}", quote(activation.text), quote(name));
    }
    if (!std::isfinite(value)) fail("activation parameter {} is {}; it must be finite", quote(name), value);
    names[name] = graph.constant(value);
  }
  names["x"] = x;
  return parse(graph, built_in != nullptr ? built_in->formula : activation.text, names);
}

}  // namespace

Program compile(const Activation& activation) {
  Graph graph;
  Program program = graph.program({parse_activation(graph, activation, graph.input(0))});
  if (!program.reads_input(0)) {
    fail("activation {} does not depend on x; a parameter is set by name, as in leaky_relu(slope=0.2)",
         quote(activation.text));
  }
  return program;
}

Program compile(const Activation& formula, std::span<const std::string> names) {
  Graph graph;
  Names known;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (!is_name(names[index]) || !known.emplace(names[index], graph.input(index)).second)
      fail("formula {} cannot have the name {} for a layer", quote(formula.text), quote(names[index]));
  }
  for (const auto& [name, value] : formula.parameters) {
    if (!is_name(name) || !known.emplace(name, graph.constant(value)).second)
      fail("formula {} cannot have a parameter {}", quote(formula.text), quote(name));
    if (!std::isfinite(value)) fail("formula parameter {} is {}; it must be finite", quote(name), value);
  }
  return graph.program({parse(graph, formula.text, known)});
}

std::string describe(const Activation& activation) {
  std::string text = printable(activation.text);
  for (const auto& [name, value] : activation.parameters)
    text += fmt::format(" [{}={}]", printable(name), value);
  return text;
}

}  // namespace expr
}  // namespace flatnet
