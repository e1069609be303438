// The element-wise operators: activations, arithmetic, comparisons and casts. Each is a formula, which is
// folded if its operands are constant, and otherwise becomes an activation, a scaler or a layer of several
// operands.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "formats/onnx/whole_numbers.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

using Parameters = std::vector<std::pair<std::string, double>>;
using Operands = std::vector<Value>;

/// An operator as a formula in its operands a, b and c and in its attributes, whose `defaults` are listed.
struct Rule {
  std::string op;
  std::string formula;
  std::size_t operands = 1;
  Parameters defaults{};
};

const std::array<std::string, 3> operand_names{"a", "b", "c"};

std::vector<Rule> rules() {
  return {
      {"Abs", "abs(a)"},
      {"Acos", "acos(a)"},
      {"Acosh", "log(a + sqrt(a - 1) * sqrt(a + 1))"},
      {"Asin", "asin(a)"},
      {"Asinh", "asinh(a)"},
      {"Atan", "atan(a)"},
      {"Atanh", "0.5 * (log1p(a) - log1p(-a))"},
      {"Binarizer", "a > threshold", 1, {{"threshold", 0}}},
      {"Ceil", "-floor(-a)"},
      {"Celu", "a > 0 ? a : alpha * expm1(a / alpha)", 1, {{"alpha", 1}}},
      {"Cos", "cos(a)"},
      {"Cosh", "cosh(a)"},
      {"Elu", "elu(a, alpha)", 1, {{"alpha", 1}}},
      {"Erf", "erf(a)"},
      {"Erfc", "1 - erf(a)"},
      {"Exp", "exp(a)"},
      {"Expm1", "expm1(a)"},
      {"Floor", "floor(a)"},
      {"HardSigmoid", "min(max(alpha * a + beta, 0), 1)", 1, {{"alpha", 0.2F}, {"beta", 0.5}}},
      {"HardSwish", "a * min(max(a / 6 + 0.5, 0), 1)"},
      {"IsInf",
       "abs(a) == 1 / 0 && (a > 0 ? detect_positive : detect_negative)",
       1,
       {{"detect_positive", 1}, {"detect_negative", 1}}},
      {"IsNaN", "a != a"},
      {"LeakyRelu", "leaky_relu(a, alpha)", 1, {{"alpha", 0.01F}}},
      {"Log", "log(a)"},
      {"Log1p", "log1p(a)"},
      {"Mish", "a * tanh(softplus(a))"},
      {"Neg", "-a"},
      {"Not", "a == 0"},
      {"Reciprocal", "1 / a"},
      {"Relu", "relu(a)"},
      {"Round",
       "a < 0 && a >= -0.5 || a == 0 ? -floor(-a) : floor(a) + (a - floor(a) > 0.5 || a - floor(a) == 0.5 && "
       "floor(a) != 2 * floor(a / 2))"},
      {"Selu", "gamma * elu(a, alpha)", 1, {{"alpha", 1.67326319F}, {"gamma", 1.05070102F}}},
      {"Shrink", "a < -lambd ? a + bias : a > lambd ? a - bias : 0", 1, {{"lambd", 0.5}, {"bias", 0}}},
      {"Sigmoid", "sigmoid(a)"},
      {"Sign", "sign(a)"},
      {"Sin", "sin(a)"},
      {"Sinh", "sinh(a)"},
      {"Softplus", "softplus(a)"},
      {"Softsign", "a / (1 + abs(a))"},
      {"Sqrt", "sqrt(a)"},
      {"Swish", "a * sigmoid(alpha * a)", 1, {{"alpha", 1}}},
      {"Tan", "sin(a) / cos(a)"},
      {"Tanh", "tanh(a)"},
      {"ThresholdedRelu", "a > alpha ? a : 0", 1, {{"alpha", 1}}},
      {"Add", "a + b", 2},
      {"And", "a && b", 2},
      {"Atan2", "atan2(a, b)", 2},
      {"Div", "a / b", 2},
      {"Equal", "a == b", 2},
      {"Greater", "a > b", 2},
      {"GreaterOrEqual", "a >= b", 2},
      {"Less", "a < b", 2},
      {"LessOrEqual", "a <= b", 2},
      {"Mul", "a * b", 2},
      {"Or", "a || b", 2},
      {"Pow", "a ^ b", 2},
      {"PRelu", "leaky_relu(a, b)", 2},
      {"Sub", "a - b", 2},
      {"Xor", "a != b", 2},
      {"Where", "a ? b : c", 3},
  };
}

/// Whether the operator gives truth values from numbers.
bool tests(const std::string& op) { return is_comparison(op) || op == "IsNaN" || op == "IsInf"; }

double evaluate(const Call& call, const Rule& rule, const std::array<double, 3>& values) {
  if (rule.op == "Add") return values[0] + values[1];
  if (rule.op == "Sub") return values[0] - values[1];
  if (rule.op == "Mul") return values[0] * values[1];
  if (rule.op == "Div") return values[0] / values[1];
  call.budget.spend(rule.formula.size() * 4);
  expr::Graph graph;
  expr::Names names;
  for (std::size_t i = 0; i < rule.operands; ++i) names[operand_names[i]] = graph.constant(values[i]);
  for (const auto& [name, value] : rule.defaults) names[name] = graph.constant(call.real(name, value));
  return graph[expr::parse(graph, rule.formula, names)].value;
}

/// Whether the result is a multiple of the batch size, given which operands are.
bool counts_rows(const Rule& rule, const std::array<double, 3>& values, const std::array<bool, 3>& by_rows) {
  const auto [a, b, c] = by_rows;
  if (!a && !b && !c) return false;
  if (rule.op == "Where" && !a) return values[0] != 0 ? b : c;
  if (rule.op == "Mul" && a != b) return true;
  if (rule.op == "Div" && a && std::fmod(values[0], values[1]) == 0) return !b;
  if (rule.op == "Abs" || (rule.op == "Max" && a && b)) return true;
  if (rule.op == "Equal" && (a == b || values[0] * values[1] < 0)) return false;
  fail("it computes with the count of rows");
}

/// Computes an operator whose operands are all constants.
Value fold(const Call& call, const Rule& rule, const Operands& operands) {
  const Constant& like = *constant_in(operands[rule.op == "Where" ? 1 : 0]);
  Constant result = tests(rule.op) ? Constant{Type::boolean} : Constant{.type = like.type, .code = like.code};
  for (const Value& operand : operands) result.dims = broadcast_dims(result.dims, constant_in(operand)->dims);
  std::vector<std::vector<std::uint32_t>> places;
  for (const Value& operand : operands) {
    const Constant& each = *constant_in(operand);
    if (each.type == Type::text) each.require_known();
    result.per_row = result.per_row || each.per_row;
    if (each.per_row && (each.dims.size() != result.dims.size() || result.dims[0] != 1)) mixes_rows();
    places.push_back(broadcast_places(each.dims, result.dims, call.budget));
  }
  for (std::size_t place = 0; place < places[0].size(); ++place) {
    std::array<double, 3> values{};
    std::array<bool, 3> by_rows{};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      values[i] = constant_in(operands[i])->values[places[i][place]];
      by_rows[i] = constant_in(operands[i])->counts_rows(places[i][place]);
    }
    if (like.type == Type::integer) require_exact_operands(rule.op, values);
    double value = evaluate(call, rule, values);
    if (result.type == Type::integer) value = fold_whole(rule.op, values, value, result.code);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!constant_in(operands[i])->numbers_rows(places[i][place])) continue;
      if (rule.op != "Add" || result.numbers_rows(place)) fail("it computes with the numbers of the rows");
      result.plus_row.resize(places[0].size());
      result.plus_row[place] = true;
    }
    result.values.push_back(result.type == Type::f32 ? static_cast<float>(value) : value);
    if (counts_rows(rule, values, by_rows)) {
      result.by_rows.resize(places[0].size());
      result.by_rows[place] = true;
    }
  }
  return share(std::move(result));
}

Value apply(const Call& call, const Rule& rule, Operands operands);

/// Returns the result as one activation, if each operand is a single number or a formula of the same layer's
/// elements.
std::optional<Rows> as_formula(const Call& call, const Rule& rule, const Operands& operands) {
  const Rows* shared = nullptr;
  expr::Names names;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (const Constant* each = constant_in(operands[i])) {
      // A list of equal numbers is still a weight for each channel, unless it only stands in for one number.
      const bool stands_for_one = each->per_row || rule.op == "Where" || is_comparison(rule.op);
      if (each->values.size() != 1 && !(stands_for_one && is_uniform(each->values))) return std::nullopt;
      names[operand_names[i]] = call.builder.number(each->values[0], each->type);
      continue;
    }
    const Rows& x = std::get<Rows>(operands[i]);
    if (shared != nullptr && !shared->has_elements_of(x)) return std::nullopt;
    shared = &x;
    names[operand_names[i]] = x.formula;
  }
  for (const auto& [name, value] : rule.defaults)
    names[name] = call.builder.number(call.real(name, value), Type::f32);
  if (auto result = call.builder.try_formula(*shared, rule.formula, names)) return result;
  Operands materialized = operands;
  for (Value& operand : materialized) {
    if (auto* x = std::get_if<Rows>(&operand)) *x = call.builder.materialize(*x);
  }
  return std::get<Rows>(apply(call, rule, materialized));
}

bool lacks_bias(const Call& call, const Rows& x) {
  const Layer& layer = call.builder[x.layer].layer;
  return x.formula == 0 && has_matrix(layer.kind) && !layer.bias;
}

/// Whether arithmetic with constants must stay as it is written. A scaler rounds differently, since it
/// subtracts first and multiplies by a reciprocal. That shows after a floor or a comparison, and in a
/// quotient that is an output.
bool stays_exact(const Call& call, const std::string& op, const Rows& x) {
  const std::string& result = call.node.outputs[0];
  if (call.type_of_input(0).type == Type::integer) return true;
  const bool rounded = call.builder.follows_product(x.layer);
  if (call.context.before_steps.contains(result)) return op == "Div" || !rounded;
  return op == "Div" && !rounded && call.context.before_outputs.contains(result);
}

/// Returns arithmetic with a list of constants as a scaler that has them as weights, if it can be one. The
/// list is the first operand if `leads`.
std::optional<Rows> with_list(const Call& call, const std::string& op, const Rows& x, const Constant& list,
                              bool leads) {
  const auto is_weight = [&](double c) {
    return std::isfinite(c) && (op != "Div" || std::isnormal(static_cast<float>(1 / c)));
  };
  if (!std::ranges::all_of(list.values, is_weight) || stays_exact(call, op, x)) return std::nullopt;
  LayerBuilder& builder = call.builder;
  const bool fixed = call.node.inputs.size() != 2 || call.is_fixed(leads ? 0 : 1);
  const auto scale = [&](const Rows& rows, Affine (*affine)(long double), bool folds = false) {
    call.budget.spend(list.values.size());
    const LayerOrigin origin = op == "Add" || op == "Mul" ? origin_as(list, op == "Add") : LayerOrigin();
    return builder.scale(rows, list.dims, affines_of(list, affine), {folds, fixed, origin});
  };
  if (op == "Add") return scale(x, plus, lacks_bias(call, x));
  if (op == "Sub" && leads) return scale(x, [](long double c) { return Affine{-1, c}; });
  if (op == "Sub") return scale(x, [](long double c) { return plus(-c); });
  if (op == "Mul") return scale(x, times);
  if (op == "Div" && !leads) return scale(x, [](long double c) { return times(1 / c); });
  if (op == "PRelu" && !leads)
    return builder.combine("a + b",
                           {builder.map(x, "relu(x)"), scale(builder.map(x, "x > 0 ? 0 : x"), times, true)});
  return std::nullopt;
}

/// Whether the node adds an input that has a parameter for each token and feature. A scaler would train a
/// factor for each too, and could not work on a sequence.
bool adds_learnt_positions(const Call& call, const Rows& x, const Constant& list, std::size_t input) {
  return call.node.op == "Add" && call.builder.has_attention() && call.is_learnt(input) && !list.per_row &&
         with_rank(list.dims, x.rank()) == x.dims && x.long_axes(x.order).size() > 1;
}

/// Returns the result as a layer of several operands. Constants among them become frozen layers, but for a
/// learnt token that a Where puts in place of others.
Rows as_layer(const Call& call, const Rule& rule, const Operands& operands, const Rows& like) {
  std::vector<Rows> all;
  for (const Value& operand : operands) {
    const Constant* const list = constant_in(operand);
    const bool is_token = list != nullptr && call.node.op == "Where" && call.builder.has_attention() &&
                          !list->per_row && call.is_learnt(all.size()) && !looks_like_mask(list->values);
    all.push_back(list == nullptr ? std::get<Rows>(operand)
                  : is_token      ? call.builder.learnt(*list)
                                  : call.builder.constants(like, list->dims, list->values));
  }
  return call.builder.combine(rule.formula, std::move(all));
}

Value apply(const Call& call, const Rule& rule, Operands operands) {
  const auto varying = std::ranges::find(operands, nullptr, constant_in);
  if (varying == operands.end()) return fold(call, rule, operands);
  const Rows x = std::get<Rows>(*varying);
  Dims dims;
  for (Value& operand : operands) {
    if (constant_in(operand) != nullptr && constant_in(operand)->dims.size() == x.rank())
      operand = call.for_one_row(std::get<Shared>(operand), call.rows_axis);
    const Constant* each = constant_in(operand);
    const Dims& own = each != nullptr ? each->dims : std::get<Rows>(operand).dims;
    if (each != nullptr) {
      each->require_known();
      // A limit that is never reached may be rounded.
      if (rule.op != "Max" && rule.op != "Min") require_exact(call.builder, *each);
      call.check_broadcast(x, own);
      if (each->per_row && (own.size() != x.rank() || x.dims[call.rows_axis] != 1)) mixes_rows();
    } else if (!call.one_row() && (own.size() != x.rank() || own[call.rows_axis] != x.dims[call.rows_axis])) {
      mixes_rows();
    }
    dims = broadcast_dims(dims, own);
  }
  if (count(dims) == 0) fail("its result has no values");
  const Constant* list =
      rule.operands == 2 ? constant_in(operands[varying == operands.begin() ? 1 : 0]) : nullptr;
  const bool bias = rule.op == "Add" && list != nullptr && !list->dims.empty() && lacks_bias(call, x);
  if (const auto result = bias ? std::nullopt : as_formula(call, rule, operands)) {
    if (stays_exact(call, rule.op, x)) call.builder.keep_exact(*result);
    return call.builder.broadcast(*result, dims);
  }
  if (list != nullptr) {
    if (adds_learnt_positions(call, x, *list, varying == operands.begin() ? 1 : 0))
      return call.builder.combine("a + b", {x, call.builder.learnt(*list)});
    if (const auto result = with_list(call, rule.op, x, *list, varying != operands.begin())) return *result;
  }
  return call.builder.broadcast(as_layer(call, rule, operands, x), dims);
}

Value operand(Call& call, std::size_t input) {
  if (call.is_constant(input) && (call.rows_axis == 0 || !call.has_rows(input))) return call.value(input);
  Rows x = call.rows(input);
  // Broadcasting adds leading axes to an operand of lower rank, which moves its batch axis.
  const std::size_t own = call.rows_axis_of(input);
  if (own == call.rows_axis) return x;
  if (own > call.rows_axis) mixes_rows();
  return call.builder.reshape(x, with_rank(x.dims, x.rank() + call.rows_axis - own));
}

void follow_all_rows(Call& call) {
  for (std::size_t input = 0; input < call.node.inputs.size(); ++input)
    call.rows_axis = std::max(call.rows_axis, call.rows_axis_of(input));
}

Value apply_rule(Call& call, Rule rule) {
  follow_all_rows(call);
  if (tests(rule.op)) call.result_type = {Type::boolean};
  if (rule.op == "Where") call.result_type = call.type_of_input(1);
  if (rule.op == "Div" && call.type_of_input(0).type == Type::integer) {
    rule.formula = "a / b < 0 ? -floor(-a / b) : floor(a / b)";
  } else if (rule.op == "Div" && call.rows_axis == 0) {
    if (const auto normalised = written_out_layer_norm(call)) return *normalised;
  } else if (rule.op == "Mul" && call.rows_axis == 0) {
    if (const auto normalised = keras_layer_norm(call)) return *normalised;
  }
  Operands operands;
  for (std::size_t input = 0; input < rule.operands; ++input) operands.push_back(operand(call, input));
  // Before operator set 7, the second operand lined up with a given axis, and not with the last.
  if (rule.operands == 2 && call.node.opset < 7 &&
      (rule.op == "PRelu" || call.attribute("axis") != nullptr)) {
    Constant aligned = call.weights(1);
    const std::size_t rank = call.dims(0).size();
    if (call.budget.spend(aligned.values.size()) > 1 && aligned.dims.size() < rank)
      aligned.dims.resize(std::max(aligned.dims.size(), rank - index_in(call.integer("axis", 1), rank)), 1);
    operands[1] = share(std::move(aligned));
  }
  return apply(call, rule, std::move(operands));
}

/// Applies a binary rule to any number of inputs, from left to right.
Value chain(Call& call, const Rule& rule) {
  follow_all_rows(call);
  Value result = operand(call, 0);
  for (std::size_t input = 1; input < call.node.inputs.size(); ++input)
    result = apply(call, rule, {result, operand(call, input)});
  return result;
}

Value clip(Call& call, const Rule& max, const Rule& min) {
  follow_all_rows(call);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Value result = operand(call, 0);
  const auto limit = [&](const Rule& rule, std::size_t input, const char* name, double none) {
    if (call.has(input) && !call.is_constant(input)) {
      result = apply(call, rule, {result, operand(call, input)});
    } else if (const double bound = call.real(input, name, none); bound != none) {
      result = apply(call, rule, {result, share(scalar(bound, Type::f32))});
    }
  };
  limit(max, 1, "min", -infinity);
  limit(min, 2, "max", infinity);
  return result;
}

Value cast(Call& call, ElementType to) {
  const auto [type, code] = to;
  const Value& value = call.value(0);
  call.follow_rows();
  call.result_type = to;
  if (std::holds_alternative<Label>(value) && (type == Type::text || type == Type::integer)) return value;
  if (type == Type::other || type == Type::text || to.is_half())
    fail("it casts to a type that flatnet lacks, such as float16");
  if (const Constant* source = constant_in(value)) {
    if (source->type == Type::text) source->require_known();
    call.budget.spend(source->values.size());
    Constant result = *source;
    result.type = type;
    result.code = code;
    for (double& each : result.values) {
      if (type == Type::f32) each = static_cast<float>(each);
      if (type == Type::integer) each = cast_to_whole(each, {source->type, source->code}, to);
      if (type == Type::boolean) each = each != 0 ? 1 : 0;
    }
    if (type == Type::boolean) result.by_rows.clear();
    if (type == Type::boolean) result.require_known();
    return share(std::move(result));
  }
  const ElementType from = call.type_of_input(0);
  if (type == Type::boolean)
    return from.type == Type::boolean ? value : call.builder.map(call.rows(0), "x != 0");
  if (type != Type::integer || from.type == Type::boolean) return value;
  if (from.type == Type::integer)
    return keeps_values(from, to) ? value : keep_whole(call.builder, call.rows(0), to);
  const Rows whole = call.builder.map(call.rows(0), truncated);
  return range_of(code) < exact_limit(DType::f32) ? keep_whole(call.builder, whole, to) : whole;
}

std::string gelu_formula(const Call& call) {
  const std::string form = call.text("approximate", "none");
  if (form != "none" && form != "tanh") fail("its approximation {} is unknown", quote(form));
  return form == "none" ? "gelu(a)" : "0.5 * a * (1 + tanh(sqrt(2 / pi) * (a + 0.044715 * a^3)))";
}

Value remainder(Call& call) {
  const bool truncates = call.integer("fmod", 0) != 0;
  if (call.type_of_input(0).type != Type::integer) {
    // Adding 0, and subtracting from it, give a remainder of 0 the divisor's sign.
    const std::string floored =
        fmt::format("b < 0 ? ({0} > 0 ? {0} + b : -(0 - {0})) : {0} + ({0} < 0 ? b : 0)", "fmod(a, b)");
    return apply_rule(call, {"Mod", truncates ? "fmod(a, b)" : floored, 2});
  }
  // Both take the quotient towards 0, so that no value on the way is larger than the operands.
  const char* const like_c = "sign(a) * (abs(a) - abs(b) * floor(abs(a / b)))";
  const char* const like_python = "a - b * (floor(a / b) + (a / b < 0)) + b * (a / b < 0)";
  return apply_rule(call, {"Mod", truncates ? like_c : like_python, 2});
}

}  // namespace

void add_elementwise_operators(Operators& operators) {
  for (const Rule& rule : rules()) operators[rule.op] = [rule](Call& call) { return apply_rule(call, rule); };
  const Rule max{"Max", "max(a, b)", 2};
  const Rule min{"Min", "min(a, b)", 2};
  const Rule add{"Add", "a + b", 2};
  operators["Max"] = [=](Call& call) { return chain(call, max); };
  operators["Min"] = [=](Call& call) { return chain(call, min); };
  operators["Sum"] = [=](Call& call) { return chain(call, add); };
  operators["Mean"] = [=](Call& call) {
    const auto parts = static_cast<double>(call.node.inputs.size());
    return apply(call, {"Div", "a / b", 2}, {chain(call, add), share(scalar(parts, Type::f64))});
  };
  operators["Clip"] = [=](Call& call) { return clip(call, max, min); };
  operators["Gelu"] = [](Call& call) { return apply_rule(call, {"Gelu", gelu_formula(call)}); };
  operators["GeGLU"] = [](Call& call) { return apply_rule(call, {"GeGLU", gelu_formula(call) + " * b", 2}); };
  operators["SwiGLU"] = [](Call& call) {
    return apply_rule(call, {"SwiGLU", fmt::format("a * sigmoid({} * a) * b", call.real("alpha", 1)), 2});
  };
  operators["Mod"] = remainder;
  operators["Cast"] = [](Call& call) { return cast(call, ElementType::of(call.integer("to", 0))); };
  operators["CastLike"] = [](Call& call) {
    call.rows_axis_of(1);
    return cast(call, call.type_of_input(1));
  };
}

}  // namespace flatnet::onnx
