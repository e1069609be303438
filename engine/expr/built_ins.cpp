#include "expr/built_ins.hpp"

#include <algorithm>

#include "expr/parse.hpp"

namespace flatnet::expr {

std::span<const BuiltIn> built_ins() {
  // Never destroyed, so that a user's static object may still parse a formula at exit.
  static const auto& list = *new std::vector<BuiltIn>{
      {"linear", "x"},
      {"sigmoid", "sigmoid(x)"},
      {"tanh", "tanh(x)"},
      {"relu", "relu(x)"},
      {"leaky_relu", "x > 0 ? x : slope * x", {{"slope", 0.01}}},
      {"elu", "x > 0 ? x : alpha * expm1(x)", {{"alpha", 1}}},
      {"selu", "1.0507009873554805 * elu(x, 1.6732632423543772)"},
      {"silu", "silu(x)"},
      {"gelu", "gelu(x)"},
      {"softplus", "softplus(x)"},
      {"sine", "sin(frequency * x)", {{"frequency", 1}}},
      {"elliott", "0.5 + 0.5 * elliott_symmetric(x, slope)", {{"slope", 1}}},
      // The quotient has rounded to 1 long before 1e18, but at infinity it would be NaN.
      {"elliott_symmetric",
       "abs(slope * x) > 1e18 ? sign(slope * x) : slope * x / (1 + abs(slope * x))",
       {{"slope", 1}}},
  };
  return list;
}

const BuiltIn* find_function(std::string_view name) {
  static const auto& list =
      *new std::vector<BuiltIn>{{"tan", "sin(x) / cos(x)"},
                                // With `abs` and `sign` in place of the choice, its slope at 0 would be 0.
                                {"asinh",
                                 "(x < 0 ? -1 : 1) * (abs(x) > 1e18 ? log(abs(x)) + log(2) : log1p((x < 0 ? "
                                 "-x : x) + x * x / (1 + sqrt(1 + x * x))))"}};
  const auto found = std::ranges::find(list, name, &BuiltIn::name);
  return found == list.end() ? find_built_in(name) : &*found;
}

// With n the nearest whole exponent, the result is n + log(x / base^n) / log(base), whose second part is 0 at
// a whole power. Where base^n or its reciprocal is not finite, the plain quotient is used instead.
Program logarithm_by_parts(double base) {
  Graph graph;
  Names names{{"x", graph.input(0)}, {"base", graph.constant(base)}};
  names["rough"] = parse(graph, "log(x) / log(base)", names);
  names["n"] = parse(graph, "floor(rough + 0.5)", names);
  return graph.program(
      {parse(graph, "base^n * (1 / base^n) < 2 ? n + log(x / base^n) / log(base) : rough", names)});
}

const BuiltIn* find_built_in(std::string_view name) {
  const auto found = std::ranges::find(built_ins(), name, &BuiltIn::name);
  return found == built_ins().end() ? nullptr : &*found;
}

}  // namespace flatnet::expr
