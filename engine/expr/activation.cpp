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

Program forward_program(const Activation& activation) {
  Graph graph;
  Program program = graph.program({parse_activation(graph, activation, graph.input(0))});
  if (!program.reads_input(0)) {
    fail("activation {} does not depend on x; a parameter is set by name, as in leaky_relu(slope=0.2)",
         quote(activation.text));
  }
  return program;
}

Program backward_program(const Activation& activation, Sign input) {
  Graph graph;
  const Id delta = graph.input(ActivationPrograms::delta);
  const Id x = graph.input(ActivationPrograms::x);
  const Id y = parse_activation(graph, activation, x);
  if (graph.program({y}).is(Op::relu))
    return graph.program({graph.apply(Op::gate, graph.input(ActivationPrograms::y), delta)});
  const Id stored = graph.input(ActivationPrograms::y);
  const Id slope = graph.substitute(differentiate(graph, y, {x, input}), y, stored);
  const Node node = graph[slope];
  if (node.op != Op::select) return graph.program({graph.apply(Op::multiply, delta, slope)});
  const auto times_delta = [&](Id branch) {
    return graph.is_constant(branch, 0) ? branch : graph.apply(Op::multiply, delta, branch);
  };
  const Id yes = times_delta(node.operands[1]);
  const Id no = times_delta(node.operands[2]);
  return graph.program({graph.apply(Op::select, node.operands[0], yes, no)});
}

}  // namespace

ActivationPrograms compile(const Activation& activation, Sign input) {
  return {forward_program(activation), backward_program(activation, input)};
}

Sign sign_of(const Activation& activation, Sign input) {
  Graph graph;
  const Id x = graph.input(0);
  return signs_up_to(graph, parse_activation(graph, activation, x), {x, input}).back();
}

std::string describe(const Activation& activation) {
  std::string text = printable(activation.text);
  for (const auto& [name, value] : activation.parameters)
    text += fmt::format(" [{}={}]", printable(name), value);
  return text;
}

}  // namespace expr
}  // namespace flatnet
