#include "expr/print.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <optional>

#include "expr/built_ins.hpp"
#include "expr/parse.hpp"

namespace flatnet::expr {
namespace {

enum Binding : std::uint8_t { choice, either, both, comparison, sum, product, unary };

Binding binding_of(Op infix) {
  if (infix == Op::logical_or) return either;
  if (infix == Op::logical_and) return both;
  if (traits(infix).gives_truth) return comparison;
  return infix == Op::add || infix == Op::subtract ? sum : product;
}

std::string number(double value) {
  if (std::isnan(value)) return "(0 / 0)";
  return std::isinf(value) ? fmt::format("({} / 0)", value < 0 ? -1 : 1) : fmt::format("{}", value);
}

/// Returns a node's text, in brackets if it binds less tightly than `needed`. A node that has an entry in
/// `names` is written as that name.
std::string text_of(const Program& program, const std::vector<std::string>& names, Id id, int needed) {
  if (!names[id].empty()) return names[id];
  const Node& node = program.nodes[id];
  const auto part = [&](std::size_t operand, int binding) {
    return text_of(program, names, node.operands[operand], binding);
  };
  const auto bound = [&](int binding, const std::string& text) {
    return binding < needed ? fmt::format("({})", text) : text;
  };
  if (node.op == Op::constant) return number(node.value);
  if (arity(node.op) == 0) return "x";
  if (node.op == Op::negate) return fmt::format("-{}", part(0, unary));
  if (node.op == Op::select)
    return bound(choice, fmt::format("{} ? {} : {}", part(0, either), part(1, either), part(2, choice)));
  const std::string_view name = name_of(node.op);
  if (arity(node.op) == 1) return fmt::format("{}({})", name, part(0, choice));
  if (!name.empty()) return fmt::format("{}({}, {})", name, part(0, choice), part(1, choice));
  const std::string_view symbol = traits(node.op).symbol;
  const Binding binding = binding_of(node.op);
  return bound(binding, fmt::format("{} {} {}", part(0, binding == comparison ? sum : binding), symbol,
                                    part(1, binding + 1)));
}

/// Another formula for a built-in: one that other programs export, or the built-in's own after a factor of 1
/// has been simplified away.
struct Spelling {
  std::string_view name;
  std::string_view formula;
  bool float32_only = false;
};

constexpr std::array<Spelling, 23> spellings{{
    {"relu", "max(x, 0)"},
    {"leaky_relu", "x >= 0 ? x : slope * x"},
    {"leaky_relu", "x < 0 ? slope * x : x"},
    {"sigmoid", "1 / (1 + exp(-x))"},
    {"silu", "x * sigmoid(x)"},
    {"silu", "max(x, -1000) * sigmoid(max(x, -1000))"},
    {"gelu", "0.5 * max(x, -1000) * (1 + erf(max(x, -1000) * sqrt(0.5)))"},
    {"gelu", "0.5 * x * (1 + erf(x * sqrt(0.5)))"},
    {"gelu", "x * (erf(x / sqrt(2)) + 1) * 0.5"},
    {"gelu", "x * (erf(x * sqrt(0.5)) + 1) * 0.5"},
    {"gelu", "x * (0.5 * (erf(x / sqrt(2)) + 1))"},
    {"gelu", "x * (0.5 * (erf(x * sqrt(0.5)) + 1))"},
    {"gelu", "0.5 * x * (erf(x / sqrt(2)) + 1)"},
    {"gelu", "0.5 * x * (1 - erf(-x * sqrt(0.5)))"},
    {"softplus", "x > 20 ? x : softplus(x)", true},
    {"sine", "sin(x)"},
    {"elliott_symmetric", "x / (1 + abs(x))"},
    {"elliott_symmetric", "slope * x / (1 + abs(slope * x))"},
    {"elliott_symmetric", "elliott_symmetric(x)"},
    {"elu", "x > 0 ? x : expm1(x)"},
    {"elliott", "0.5 + 0.5 * (x / (1 + abs(x)))"},
    {"elliott", "0.5 + 0.5 * (slope * x / (1 + abs(slope * x)))"},
    {"elliott", "elliott(x)"},
}};

/// Compares an expression with a built-in's formula, in which the parameter stands for any constant.
class Matcher {
 public:
  Matcher(const Graph& graph, bool float32) : graph_(graph), float32_(float32) {}

  std::optional<Activation> match(Id root, const BuiltIn& built_in, std::string_view formula) {
    Names names{{"x", pattern_.input(0)}};
    for (const auto& parameter : built_in.parameters) names.emplace(parameter.name, pattern_.scalar(0));
    parameter_.reset();
    if (!same(root, parse(pattern_, formula, names))) return std::nullopt;
    if (!parameter_ || equal(*parameter_, built_in.parameters[0].value)) return std::string(built_in.name);
    return fmt::format("{}({}={})", built_in.name, built_in.parameters[0].name, number(*parameter_));
  }

 private:
  [[nodiscard]] bool equal(double a, double b) const {
    return float32_ ? static_cast<float>(a) == static_cast<float>(b) : a == b;
  }

  bool same(Id id, Id wanted_id) {
    const Node node = graph_[id];
    const Node wanted = pattern_[wanted_id];
    if (wanted.op == Op::scalar && node.op == Op::constant) {
      if (!parameter_) parameter_ = node.value;
      return *parameter_ == node.value;
    }
    if (node.op != wanted.op) return false;
    if (node.op == Op::constant) return equal(node.value, wanted.value);
    const std::optional<double> before = parameter_;
    bool alike = true;
    for (std::size_t i = 0; i < arity(node.op); ++i)
      alike = alike && same(node.operands[i], wanted.operands[i]);
    if (alike || (node.op != Op::add && node.op != Op::multiply && node.op != Op::max)) return alike;
    parameter_ = before;
    return same(node.operands[0], wanted.operands[1]) && same(node.operands[1], wanted.operands[0]);
  }

  const Graph& graph_;
  bool float32_;
  Graph pattern_;
  std::optional<double> parameter_;
};

}  // namespace

std::string print(const Graph& graph, Id root) {
  const Program program = graph.program({root});
  return text_of(program, std::vector<std::string>(program.nodes.size()), program.outputs[0], choice);
}

std::string print(const Program& program, const std::vector<std::string>& inputs) {
  const std::vector<std::size_t> readers = program.reader_counts();
  std::vector<std::string> names(program.nodes.size());
  std::string text;
  for (Id id = 0; id < names.size(); ++id) {
    if (program.nodes[id].op == Op::input) names[id] = inputs[program.nodes[id].index];
    if (arity(program.nodes[id].op) == 0 || readers[id] < 2) continue;
    text += fmt::format("t{} = {}; ", id, text_of(program, names, id, choice));
    names[id] = fmt::format("t{}", id);
  }
  return text + text_of(program, names, program.outputs[0], choice);
}

Activation to_activation(const Graph& graph, Id root, bool float32) {
  Matcher matcher(graph, float32);
  for (const BuiltIn& built_in : built_ins()) {
    if (const auto found = matcher.match(root, built_in, built_in.formula)) return *found;
  }
  for (const Spelling& spelling : spellings) {
    if (spelling.float32_only && !float32) continue;
    if (const auto found = matcher.match(root, *find_built_in(spelling.name), spelling.formula))
      return *found;
  }
  return print(graph, root);
}

}  // namespace flatnet::expr
