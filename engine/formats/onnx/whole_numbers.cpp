#include "formats/onnx/whole_numbers.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"

namespace flatnet::onnx {
namespace {

using Size = Exactness::Size;

constexpr std::int64_t uint64_code = 13;
/// Below this, a whole number is exact in either precision.
constexpr double always_exact = 0x1p24;

bool is_unsigned(std::int64_t code) { return code == 2 || code == 4 || code == 12 || code == uint64_code; }
bool is_cast(const std::string& op) { return op == "Cast" || op == "CastLike"; }

/// Returns the value of these bits after they are cut to the width of an integer type.
double wrapped(std::uint64_t bits, std::int64_t code) {
  const int unused = 64 - std::ilogb(range_of(code));
  return is_unsigned(code) ? static_cast<double>(bits << unused >> unused)
                           : static_cast<double>(static_cast<std::int64_t>(bits << unused) >> unused);
}

std::uint64_t bits_of(double whole) { return static_cast<std::uint64_t>(static_cast<std::int64_t>(whole)); }

void require_exact_double(double whole) {
  if (!(std::abs(whole) < 0x1p53))
    fail("it computes with the whole number {}, which is too large to be exact", whole);
}

/// Whether an operator's result may be larger than its operands, and so must be checked.
bool grows(const std::string& op) {
  return is_among(op, {"Abs", "Add", "CumProd", "CumSum", "Div", "Mod", "Mul", "Neg", "ReduceL1",
                       "ReduceProd", "ReduceSum", "ReduceSumSquare", "Sub", "Sum"});
}

/// Whether the node gives an ordinary number for a NaN.
bool hides_nan(const Call& call, ElementType result) {
  return (is_cast(call.node.op) && result.type == Type::boolean) || is_comparison(call.node.op) ||
         is_among(call.node.op, {"And", "ArgMax", "ArgMin", "Binarizer", "Hardmax", "Imputer", "IsInf",
                                 "IsNaN", "LabelEncoder", "LinearClassifier", "Not", "OneHot",
                                 "OneHotEncoder", "Or", "Shrink", "ThresholdedRelu", "TopK", "Where", "Xor"});
}

Exactness of_operand(const Call& call, std::size_t input) {
  const auto found = call.context.exactness.find(call.has(input) ? call.node.inputs[input] : "");
  return found == call.context.exactness.end() ? Exactness() : found->second;
}

/// Returns the exactness of the inputs whose values may reach the result unchanged, and of an encoder's
/// attributes.
std::vector<Exactness> data_operands(const Call& call) {
  const std::string& op = call.node.op;
  std::vector<Exactness> operands{of_operand(call, op == "OneHot" ? 2 : 0)};
  if (is_comparison(op) || is_among(op, {"Clip", "Concat", "Max", "Min", "Pad", "Scatter", "ScatterElements",
                                         "ScatterND", "Where"})) {
    for (std::size_t input = 1; input < call.node.inputs.size(); ++input)
      operands.push_back(of_operand(call, input));
  }
  if (is_encoder(op)) {
    for (const auto& [name, attribute] : call.node.attributes)
      operands.push_back(exactness_of(attribute, call.builder.precision()));
  }
  return operands;
}

std::set<std::string> nan_sources_of_inputs(const Call& call) {
  std::set<std::string> nan_sources;
  for (std::size_t input = 0; input < (is_cast(call.node.op) ? 1 : call.node.inputs.size()); ++input)
    nan_sources.merge(of_operand(call, input).nan_sources);
  return nan_sources;
}

/// Returns a bound on the magnitude of the node's result, before it wraps round.
double bound_of_arithmetic(const Call& call) {
  const std::string& op = call.node.op;
  const double a = of_operand(call, 0).bound;
  const double b = of_operand(call, 1).bound;
  if (op == "Add" || op == "Sub") return a + b;
  if (op == "Mul") return a * b;
  // A computed divisor may be 0.
  if (op == "Div" || op == "Mod") return !call.is_constant(1) ? HUGE_VAL : op == "Div" ? a : b;
  if (is_among(op, {"CumSum", "ReduceL1", "ReduceSum"})) return a * static_cast<double>(count(call.dims(0)));
  return is_cast(op) || op == "Abs" || op == "Neg" ? a : HUGE_VAL;
}

/// Returns the result, with NaN in each row in which an operand depends on an integer that was not exact.
Rows nan_in_inexact_rows(const Call& call, Rows result) {
  std::vector<Rows> nan_sources;
  nan_sources.reserve(call.checked.size());
  for (const auto& [input, operand] : call.checked) nan_sources.push_back(std::get<Rows>(operand));
  for (const std::string& name : nan_sources_of_inputs(call)) {
    const Node reader{"Identity", {name}};
    nan_sources.push_back(Call{call.context, reader}.rows(0));
  }
  if (is_among(call.node.op, {"ArgMax", "ArgMin", "Hardmax", "TopK"}) && of_operand(call, 0).follows_look_up)
    nan_sources.push_back(call.rows(0));
  LayerBuilder& builder = call.builder;
  for (const Rows& x : nan_sources) {
    // Magnitudes are summed, since infinities of both signs would make a NaN of their own.
    const Rows total =
        builder.reshape(builder.reduce(builder.map(x, "abs(x)"), in_order(x.rank()), Reduce::sum), {});
    result = builder.combine("b == b ? a : b", {result, total});
  }
  return result;
}

/// Checks and wraps a sum or a product of many integer constants, which was computed in doubles.
Value exact_total(const Call& call, const Constant& total) {
  // No value on the way is larger than the product of the operands' sums of magnitudes.
  double most = 1;
  for (std::size_t input = 0; input < call.node.inputs.size() && call.node.op != "ReduceProd"; ++input) {
    double sum = 1;
    if (!call.has(input)) continue;
    for (const double value : call.constant(input).values) sum += std::abs(value);
    most = call.node.op == "Range" ? most + sum : most * sum;
  }
  require_exact_double(most);
  Constant result = total;
  for (double& value : result.values) {
    require_exact_double(value);
    value = wrapped(bits_of(value), result.code);
  }
  return share(std::move(result));
}

}  // namespace

double range_of(std::int64_t code) {
  if (code == 2 || code == 3) return 0x1p8;
  if (code == 4 || code == 5) return 0x1p16;
  return code == 6 || code == 12 ? 0x1p32 : 0x1p64;
}

void require_exact(const LayerBuilder& builder, const Constant& constant) {
  const double exact = builder.precision() == DType::f32 ? 0x1p24 : 0x1p53 - 1;
  for (const double value : constant.values) {
    if (constant.type == Type::integer && std::abs(value) > exact)
      fail("it has the whole number {}, which is too large for {} to be exact", value,
           to_string(builder.precision()));
  }
}

bool keeps_values(ElementType from, ElementType to) {
  return from.code == to.code ||
         (range_of(to.code) == 0x1p64 && !is_unsigned(to.code) && from.code != uint64_code);
}

double cast_to_whole(double value, ElementType from, ElementType to) {
  // The end of a slice is often the largest int64, and need not be exact.
  if (keeps_values(from, to)) return std::abs(value) < 1 ? 0 : std::trunc(value);
  require_exact_double(value);
  return wrapped(bits_of(value), to.code);
}

void require_exact_operands(const std::string& op, const std::array<double, 3>& operands) {
  // Rounding keeps the order of numbers that it does not make equal.
  if (is_among(op, {"Abs", "Max", "Min", "Neg", "Relu", "Sign", "Where"}) ||
      (is_comparison(op) && operands[0] != operands[1]))
    return;
  for (const double operand : operands) require_exact_double(operand);
}

double fold_whole(const std::string& op, const std::array<double, 3>& operands, double real,
                  std::int64_t code) {
  if (op == "Add") return wrapped(bits_of(operands[0]) + bits_of(operands[1]), code);
  if (op == "Sub") return wrapped(bits_of(operands[0]) - bits_of(operands[1]), code);
  if (op == "Mul") return wrapped(bits_of(operands[0]) * bits_of(operands[1]), code);
  if (!std::isfinite(real)) fail("its result is {}, which is no whole number", real);
  if (op == "Pow") require_exact_double(real);
  return std::abs(real) < 0x1p53 ? wrapped(bits_of(real), code) : real;
}

Rows exact_or_nan(LayerBuilder& builder, const Rows& x) {
  if (builder.precision() == DType::f32)
    return builder.map(x, "x == 0 ? 0 : abs(x) < c ? x : 0 / 0", exact_limit(DType::f32));
  // The user may turn the network into float32, so this asks the arithmetic itself whether it can still
  // add 1.
  return builder.map(x, "x == 0 ? 0 : abs(abs(x) + 1 - abs(x) - 1) < 0.5 ? x : 0 / 0");
}

Rows keep_whole(LayerBuilder& builder, const Rows& x, ElementType element) {
  const double range = range_of(element.code);
  const bool is_signed = !is_unsigned(element.code);
  const auto checked = [&](const Rows& rows) { return exact_or_nan(builder, builder.materialize(rows)); };
  if (range > 2 * exact_limit(builder.precision()) && is_signed) return checked(x);
  return checked(builder.map(builder.materialize(checked(x)),
                             is_signed ? "x - c * floor(x / c + 0.5)" : "x - c * floor(x / c)", range));
}

Exactness exactness_of(const Constant& constant, DType precision) {
  if (constant.type != Type::integer) return {};
  Exactness result;
  for (const double value : constant.values) result.bound = std::max(result.bound, std::abs(value));
  if (result.bound >= exact_limit(precision)) result.size = Size::rounded;
  return result;
}

Exactness exactness_of_input(ElementType element) {
  if (element.type != Type::integer) return {};
  const double range = range_of(element.code);
  return {range, range < always_exact ? Size::small : Size::rounded};
}

void check_whole_operands(Call& call) {
  const std::string& op = call.node.op;
  // A product that is small has small factors, so checking its result is enough.
  const bool cancels = is_among(op, {"Add", "CumSum", "Div", "Mod", "Sub"});
  // A comparison can only go wrong if both of its numbers may have been rounded.
  const bool confuses = is_among(op, {"ArgMax", "ArgMin", "TopK"}) ||
                        ((is_comparison(op) || is_encoder(op)) &&
                         std::ranges::count(data_operands(call), Size::rounded, &Exactness::size) > 1);
  for (std::size_t input = 0; input < call.node.inputs.size() && (cancels || confuses); ++input) {
    const Size size = of_operand(call, input).size;
    if ((cancels ? size != Size::small : size == Size::rounded) && !call.is_constant(input))
      call.checked[input] = exact_or_nan(call.builder, call.rows(input));
  }
}

Value exact_result(const Call& call, Value result, ElementType element) {
  const std::string& op = call.node.op;
  const bool is_whole = element.type == Type::integer;
  if (const auto* const constant = std::get_if<Shared>(&result)) {
    const bool totals = op.starts_with("Reduce")
                            ? op != "ReduceMax" && op != "ReduceMin"
                            : is_among(op, {"CumProd", "CumSum", "Einsum", "Gemm", "MatMul", "Range"});
    return is_whole && totals ? exact_total(call, **constant) : result;
  }
  auto* const label = std::get_if<Label>(&result);
  Rows* const x = label != nullptr ? &label->place : std::get_if<Rows>(&result);
  if (x == nullptr) return result;
  if (is_whole && is_among(op, {"Einsum", "Erf", "Gemm", "MatMul", "Mean", "PRelu", "Pow", "ReduceL2",
                                "ReduceLogSum", "ReduceLogSumExp", "ReduceMean", "Shrink"}))
    fail("it computes with whole numbers");
  if (is_whole && grows(op)) *x = keep_whole(call.builder, *x, element);
  if (hides_nan(call, element)) *x = nan_in_inexact_rows(call, *x);
  return result;
}

Exactness exactness_of_result(const Call& call, const std::string& name) {
  const Value& value = call.context.values.at(name);
  if (const Constant* const known = constant_in(value)) return exactness_of(*known, call.builder.precision());
  if (std::holds_alternative<Label>(value)) return {};
  const std::string& op = call.node.op;
  const ElementType element = call.context.element_types.at(name);
  Exactness result{.nan_sources = nan_sources_of_inputs(call)};
  bool may_be_nan = !result.nan_sources.empty() || !call.checked.empty();
  const ElementType from = is_cast(op) ? call.type_of_input(0) : element;
  const double range = range_of(element.code);
  if (element.type != Type::integer || from.type == Type::boolean) {
    // Reals need no bound, and truth values have the default one.
  } else if (from.type != Type::integer) {
    result = {range, range < always_exact ? Size::small : Size::large};
  } else if (grows(op) || !keeps_values(from, element)) {
    result.bound = bound_of_arithmetic(call);
    if (is_unsigned(element.code)) result.bound = std::max(result.bound, range);
    may_be_nan = may_be_nan || result.bound >= always_exact;
    result.bound = std::min(range, result.bound);
  } else if (is_among(op, {"ArgMax", "ArgMin", "LinearClassifier"}) ||
             (op == "TopK" && name != call.node.outputs[0])) {
    result.bound = op == "LinearClassifier" ? always_exact : static_cast<double>(count(call.dims(0)));
  } else {
    for (const Exactness& operand : data_operands(call)) {
      result.bound = std::max(result.bound, operand.bound);
      result.size = std::max(result.size, operand.size);
    }
  }
  result.follows_look_up = op.starts_with("Gather") && !call.is_constant(1);
  for (std::size_t input = 0; input < call.node.inputs.size(); ++input)
    result.follows_look_up = result.follows_look_up || of_operand(call, input).follows_look_up;
  may_be_nan = may_be_nan || (result.follows_look_up && element.type == Type::integer);
  // Among integers, any NaN means that a value was not exact. So this result can stand for all the sources
  // before it.
  const bool is_nan_source =
      element.type == Type::integer || element.type == Type::boolean || !call.checked.empty();
  if (is_nan_source && may_be_nan) result.nan_sources = {name};
  return result;
}

}  // namespace flatnet::onnx
