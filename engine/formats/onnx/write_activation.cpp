// Exports activations and other formulas as ONNX nodes.
#include <cmath>
#include <numbers>

#include "expr/activation.hpp"
#include "expr/built_ins.hpp"
#include "expr/parse.hpp"
#include "formats/onnx/writer.hpp"

namespace flatnet::onnx {
namespace {

using expr::Op;

// This is tanh(x / 2) * (exp(x) + 1), since exp(x) - 1 would lose the digits of a small x.
Name expm1(Writer& w, const Names& x) {
  const Name half = w.node("Tanh", {w.node("Mul", {x[0], w.number(0.5)})});
  return w.node("Mul", {half, w.node("Add", {w.node("Exp", x), w.number(1)})});
}

// Near 0, the quotient undoes the rounding of 1 + x.
Name log1p(Writer& w, const Names& x) {
  const Name one = w.number(1);
  const Name sum = w.node("Add", {x[0], one});
  const Name log = w.node("Log", {sum});
  const Name corrected = w.node("Mul", {log, w.node("Div", {x[0], w.node("Sub", {sum, one})})});
  const Name small = w.node("Where", {w.node("Equal", {sum, one}), x[0], corrected});
  return w.node("Where", {w.node("Greater", {x[0], one}), log, small});
}

Name sigmoid(Writer& w, const Names& x) {
  return w.node("Reciprocal", {w.node("Add", {w.node("Exp", {w.node("Neg", x)}), w.number(1)})});
}

Name softplus(Writer& w, const Names& x) {
  return w.node("Add", {w.node("Relu", x), log1p(w, {w.node("Exp", {w.node("Neg", {w.node("Abs", x)})})})});
}

Name cosine(Writer& w, const Names& x) {
  const Name half = w.node("Sin", {w.node("Mul", {x[0], w.number(0.5)})});
  return w.node("Sub", {w.number(1), w.node("Mul", {w.node("Add", {half, half}), half})});
}

// The Gauss-Legendre rule of 48 points on the defining integral is exact in float64, and erf(6) is 1.
Name erf(Writer& w, const Names& x) {
  constexpr unsigned points = 48;
  const auto slope = [](long double t) {
    return points * (t * std::legendre(points, t) - std::legendre(points - 1, t)) / (t * t - 1);
  };
  const Name within = w.node("Max", {w.node("Min", {x[0], w.number(6)}), w.number(-6)});
  const Name square = w.node("Mul", {within, within});
  Names terms;
  for (unsigned i = 0; i < points / 2; ++i) {
    long double t = std::cos(std::numbers::pi * (i + 0.75) / (points + 0.5));
    for (int step = 0; step < 8; ++step) t -= std::legendre(points, t) / slope(t);
    const auto weight =
        static_cast<double>(4 * std::numbers::inv_sqrtpi / ((1 - t * t) * slope(t) * slope(t)));
    const Name height = w.node("Exp", {w.node("Mul", {square, w.number(static_cast<double>(-t * t))})});
    terms.push_back(w.node("Mul", {height, w.number(weight)}));
  }
  return w.node("Mul", {within, w.node("Sum", terms)});
}

Name hyperbolic_sine(Writer& w, const Names& x) {
  return write_formula(w, expr::compile("(expm1(x) - expm1(-x)) / 2"), x);
}

Name hyperbolic_cosine(Writer& w, const Names& x) {
  return write_formula(w, expr::compile("(exp(x) + exp(-x)) / 2"), x);
}

// Corrects the float32 angle a by the tangent of its error. That error is so small that it equals its
// tangent.
Name arctangent(Writer& w, const Names& x) {
  const Name narrow = w.node("Atan", {w.cast(x[0], float32_code)});
  const std::array<std::string, 2> names{"x", "a"};
  const expr::Program corrected = expr::compile(
      "abs(x) > 1e18 ? sign(x) * pi / 2 : a + (x * cos(a) - sin(a)) / (cos(a) + x * sin(a))", names);
  return write_formula(w, corrected, {x[0], w.cast(narrow, float64_code)});
}

Name arcsine(Writer& w, const Names& x) {
  return write_formula(w, expr::compile("atan(x / sqrt((1 - x) * (1 + x)))"), x);
}

Name arccosine(Writer& w, const Names& x) {
  return write_formula(w, expr::compile("2 * atan(sqrt((1 - x) / (1 + x)))"), x);
}

// A reciprocal tells the sign of a zero. Two zeros and two infinities have no quotient.
Name angle_of_point(Writer& w, const Names& sides) {
  expr::Graph graph;
  expr::Names names{{"y", graph.input(0)}};
  names["x"] = graph.input(1);
  names["angle"] = expr::parse(
      graph, "atan(x == 0 && y == 0 ? y : min(abs(x), abs(y)) == 1 / 0 ? sign(y) * sign(x) : y / x)", names);
  const expr::Id whole =
      expr::parse(graph, "x + 1 / x < 0 ? angle + (y + 1 / y < 0 ? -pi : pi) : angle", names);
  return write_formula(w, graph.program({whole}), sides);
}

std::string operator_for(Op op) {
  static const std::map<Op, std::string> names{
      {Op::negate, "Neg"},      {Op::abs, "Abs"},           {Op::sign, "Sign"},
      {Op::floor, "Floor"},     {Op::sqrt, "Sqrt"},         {Op::exp, "Exp"},
      {Op::expm1, "Expm1"},     {Op::log, "Log"},           {Op::log1p, "Log1p"},
      {Op::sin, "Sin"},         {Op::cos, "Cos"},           {Op::tanh, "Tanh"},
      {Op::sigmoid, "Sigmoid"}, {Op::softplus, "Softplus"}, {Op::erf, "Erf"},
      {Op::relu, "Relu"},       {Op::add, "Add"},           {Op::subtract, "Sub"},
      {Op::multiply, "Mul"},    {Op::divide, "Div"},        {Op::power, "Pow"},
      {Op::min, "Min"},         {Op::max, "Max"},           {Op::less, "Less"},
      {Op::equal, "Equal"},     {Op::not_equal, "Equal"},   {Op::less_equal, "LessOrEqual"},
      {Op::logical_and, "And"}, {Op::logical_or, "Or"},     {Op::select, "Where"},
      {Op::atan, "Atan"},       {Op::sinh, "Sinh"},         {Op::cosh, "Cosh"},
      {Op::asin, "Asin"},       {Op::acos, "Acos"},         {Op::atan2, "Atan2"}};
  return names.at(op);
}

/// Returns a function that writes `op` in simpler operators, if ONNX lacks it or ONNX Runtime has it only in
/// float32. Otherwise the result is empty.
Writer::Body decomposition_of(Op op, bool is_float64) {
  if (op == Op::expm1) return expm1;
  if (op == Op::log1p) return log1p;
  if (op == Op::atan2) return angle_of_point;
  if (!is_float64) return {};
  if (op == Op::sigmoid) return sigmoid;
  if (op == Op::softplus) return softplus;
  if (op == Op::cos) return cosine;
  if (op == Op::asin) return arcsine;
  if (op == Op::acos) return arccosine;
  if (op == Op::atan) return arctangent;
  if (op == Op::sinh) return hyperbolic_sine;
  if (op == Op::cosh) return hyperbolic_cosine;
  return op == Op::erf ? erf : Writer::Body();
}

/// Writes an activation as one Selu, LeakyRelu or Elu node, or returns "" if it is none of them. Their
/// parameter is a float32 attribute.
Name as_operator(Writer& writer, const expr::Program& program, const Name& x) {
  if (program == expr::compile("selu")) return writer.node("Selu", {x});
  for (const auto& [op, name] : {std::pair{"LeakyRelu", "leaky_relu"}, std::pair{"Elu", "elu"}}) {
    std::vector<double> candidates{1};
    for (const expr::Node& node : program.nodes) {
      if (node.op == Op::constant && std::isfinite(node.value) && program.nodes.size() < 8)
        candidates.push_back(node.value);
    }
    for (const double alpha : candidates) {
      if (program == expr::compile({name + std::string("(x, alpha)"), {{"alpha", alpha}}}))
        return writer.node(op, {x}, {{"alpha", scalar(alpha, Type::f32)}});
    }
  }
  return {};
}

}  // namespace

Name write_activation(Writer& writer, const Activation& activation, const Name& x) {
  const expr::Program program = expr::compile(activation);
  if (Name whole = writer.is_float64() ? "" : as_operator(writer, program, x); !whole.empty()) return whole;
  return write_formula(writer, program, {x});
}

Name write_formula(Writer& writer, const expr::Program& program, const Names& inputs) {
  Names names;
  const auto real = [&](expr::Id id) {
    if (!traits(program.nodes[id].op).gives_truth) return names[id];
    return writer.cast(names[id], writer.real_code());
  };
  const auto truth = [&](expr::Id id) {
    if (traits(program.nodes[id].op).gives_truth) return names[id];
    return writer.node("Not", {writer.node("Equal", {names[id], writer.number(0)})});
  };
  for (const expr::Node& node : program.nodes) {
    Names operands;
    for (std::size_t i = 0; i < arity(node.op); ++i) {
      const bool tested =
          node.op == Op::logical_and || node.op == Op::logical_or || (node.op == Op::select && i == 0);
      operands.push_back(tested ? truth(node.operands[i]) : real(node.operands[i]));
    }
    if (operands.empty()) {
      names.push_back(node.op == Op::constant ? writer.number(node.value) : inputs[node.index]);
    } else if (node.op == Op::gelu || node.op == Op::silu) {
      // Every operator set has the parts of these two. Both are 0 below -1000, where -infinity * 0 would be
      // NaN.
      const char* const parts = node.op == Op::gelu ? "0.5 * x * (1 + erf(x * sqrt(0.5)))" : "x * sigmoid(x)";
      const Name bounded = writer.node("Max", {operands[0], writer.number(-1000)});
      names.push_back(write_formula(writer, expr::compile(parts), {bounded}));
    } else if (node.op == Op::log2 || node.op == Op::log10) {
      names.push_back(
          write_formula(writer, expr::logarithm_by_parts(node.op == Op::log2 ? 2 : 10), operands));
    } else if (node.op == Op::fmod) {
      names.push_back(writer.node("Mod", operands, {{"fmod", integer(1)}}));
    } else if (const Writer::Body body = decomposition_of(node.op, writer.is_float64())) {
      names.push_back(writer.is_float64() ? writer.function(operator_for(node.op), operands, {}, body)
                                          : body(writer, operands));
    } else {
      names.push_back(writer.node(operator_for(node.op), operands));
      if (node.op == Op::not_equal) names.back() = writer.node("Not", {names.back()});
    }
  }
  return real(program.outputs[0]);
}

}  // namespace flatnet::onnx
