// The operators that reduce along axes, such as ReduceSum and ArgMax, and the normalisations that are built
// on them.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

/// A reduction, with a formula in x that is applied before it and one that is applied after.
struct Reduction {
  Reduce how;
  const char* before = "x";
  const char* after = "x";
};

Dims axes_from(std::size_t first, std::size_t rank) {
  Dims axes = in_order(rank);
  std::erase_if(axes, [&](std::size_t axis) { return axis < first; });
  return axes;
}

Dims reduced_axes(const Call& call) {
  const std::size_t rank = call.dims(0).size();
  const Dims axes = axes_in(call.integers(1, "axes"), rank);
  return axes.empty() && call.integer("noop_with_empty_axes", 0) == 0 ? in_order(rank) : axes;
}

Dims reduced_dims(const Dims& dims, const Dims& axes, bool keep) {
  Dims result;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const bool reduced = std::ranges::count(axes, axis) > 0;
    if (keep || !reduced) result.push_back(reduced ? 1 : dims[axis]);
  }
  return result;
}

Rows reduce(const Call& call, const Rows& x, const Dims& axes, const Reduction& how) {
  for (const std::size_t axis : axes) call.keep_rows_apart(x, axis);
  return call.builder.map(call.builder.reduce(call.builder.map(x, how.before), axes, how.how), how.after);
}

/// Folds ReduceProd or ReduceL2 of a constant. Shape arithmetic has the first, and weight normalisation the
/// second.
Value reduce_constant(const Call& call) {
  const bool product = call.node.op == "ReduceProd";
  const Constant& source = product ? call.constant(0) : call.weights(0);
  const Dims axes = reduced_axes(call);
  Constant result{source.type, reduced_dims(source.dims, axes, call.integer("keepdims", 1) != 0)};
  result.code = source.code;
  result.values.resize(call.budget.spend(count(result.dims)), product ? 1 : 0);
  result.by_rows.resize(result.values.size());
  const auto places = broadcast_places(reduced_dims(source.dims, axes, true), source.dims, call.budget);
  for (std::size_t i = 0; i < places.size(); ++i) {
    double& total = result.values[places[i]];
    total = product ? total * source.values[i] : std::hypot(total, source.values[i]);
    if (!source.counts_rows(i)) continue;
    if (result.by_rows[places[i]]) fail("it computes with the count of rows");
    result.by_rows[places[i]] = true;
  }
  return share(std::move(result));
}

/// Gives the result of a reduction its shape.
Rows finish_reduction(Call& call, const Rows& reduced, const Dims& axes) {
  const bool keeps = call.integer("keepdims", 1) != 0;
  if (!keeps) call.drop_axes(axes);
  return call.builder.reshape(reduced, reduced_dims(reduced.dims, axes, keeps));
}

/// Returns a sum of integers, or NaN if a partial sum may have been rounded. Large values may cancel, so it
/// checks the sum of the magnitudes, which no partial sum exceeds.
Rows exact_sum(const Call& call, const Rows& sum, const Dims& axes) {
  const Rows x = call.rows(0);
  const double bound = call.context.exactness.at(call.node.inputs[0]).bound;
  if (bound * static_cast<double>(count(permuted(x.dims, axes))) < exact_limit(DType::f32)) return sum;
  const Rows magnitudes = reduce(call, x, axes, {Reduce::sum, "abs(x)"});
  return call.builder.combine("b == b ? a : b", {sum, exact_or_nan(call.builder, magnitudes)});
}

Value run_reduction(Call& call, const Reduction& how) {
  const Dims axes = reduced_axes(call);
  call.follow_rows();
  const bool is_whole = call.type_of_input(0).type == Type::integer;
  if (call.has_rows(0)) {
    const Rows result = reduce(call, call.rows(0), axes, how);
    return finish_reduction(
        call, is_whole && call.node.op == "ReduceSum" ? exact_sum(call, result, axes) : result, axes);
  }
  if (call.node.op == "ReduceL2" && is_whole) fail("it computes with whole numbers");
  if (call.node.op == "ReduceL2") return reduce_constant(call);
  if (std::string_view(how.before) != "x" || std::string_view(how.after) != "x")
    fail("its input is a constant");
  Constant result = reduce(call.weights(0), axes, how.how, call.budget);
  result.dims = reduced_dims(result.dims, axes, call.integer("keepdims", 1) != 0);
  return share(std::move(result));
}

/// Multiplies the two halves of each axis together, until one element is left.
Value reduce_product(Call& call) {
  if (!call.has_rows(0)) return reduce_constant(call);
  LayerBuilder& builder = call.builder;
  call.follow_rows();
  Rows x = call.rows(0);
  const Dims axes = reduced_axes(call);
  for (const std::size_t axis : axes) {
    call.keep_rows_apart(x, axis);
    while (x.dims[axis] > 1) {
      const std::size_t half = x.dims[axis] / 2;
      Dims later = in_order(call.budget.spend(half));
      for (std::size_t& place : later) place += half;
      const Rows pairs =
          builder.combine("a * b", {builder.take(x, axis, in_order(half)), builder.take(x, axis, later)});
      x = x.dims[axis] == 2 * half ? pairs : builder.concat({pairs, builder.take(x, axis, {2 * half})}, axis);
    }
  }
  return finish_reduction(call, x, axes);
}

Value place_of(Call& call, Reduce which) {
  call.follow_rows();
  call.result_type = ElementType::index();
  const Rows x = call.rows(0);
  const std::size_t axis = index_in(call.integer("axis", 0), x.rank());
  call.keep_rows_apart(x, axis);
  return finish_reduction(
      call, place_of_extreme(call, x, axis, which, call.integer("select_last_index", 0) != 0), {axis});
}

Value log_sum_exp(Call& call) {
  call.follow_rows();
  const Rows x = call.rows(0);
  const Dims axes = reduced_axes(call);
  // Subtracting the maximum keeps the exponentials finite. An infinite maximum would make them NaN, so it
  // counts as 0.
  const Rows peak = reduce(call, x, axes, {Reduce::max, "x", "x - x == 0 ? x : 0"});
  const Rows rest =
      reduce(call, call.builder.combine("a - b", {x, peak}), axes, {Reduce::sum, "exp(x)", "log(x)"});
  return finish_reduction(call, call.builder.combine("a + b", {peak, rest}), axes);
}

Value layer_norm(Call& call) {
  Rows x = call.rows(0);
  const Dims axes = axes_from(index_in(call.integer("axis", -1), x.rank()), x.rank());
  call.follow_rows();
  for (const std::size_t axis : axes) call.keep_rows_apart(x, axis);
  if (call.builder.has_attention()) x = call.builder.as_tokens(x, axes);
  const LayerKind kind = call.node.op == "RMSNormalization" ? LayerKind::rms_norm : LayerKind::layer_norm;
  x = call.builder.normalize(x, axes, call.real("epsilon", 1e-5F), kind);
  return scale_and_shift(call, x, &call.weights(1), call.has(2) ? &call.weights(2) : nullptr,
                         call.is_fixed(1));
}

Value group_norm(Call& call) {
  const Rows x = call.rows(0);
  if (x.rank() < 2) fail("its input has no channels");
  const auto groups =
      static_cast<std::size_t>(call.integer("num_groups", static_cast<std::int64_t>(x.dims[1])));
  if (groups == 0 || x.dims[1] % groups != 0) fail("{} groups do not divide {} channels", groups, x.dims[1]);
  const Rows grouped = call.builder.reshape(x, {x.dims[0], groups, count(x.dims) / x.dims[0] / groups});
  const double epsilon = call.real("epsilon", 1e-5F);
  // The weights are not along the normalised axis, so only a sole group suits the layer.
  const Rows standard = x.dims[0] * groups == 1
                            ? call.builder.normalize(grouped, {2}, epsilon, LayerKind::layer_norm)
                            : call.builder.normalize_by_parts(grouped, {2}, epsilon, LayerKind::layer_norm);
  Constant factors = call.weights(1);
  Constant shifts = call.weights(2);
  for (Constant* each : {&factors, &shifts}) {
    // Before operator set 21, there was one factor and one shift for each group.
    if (each->dims == Dims{groups} && groups != x.dims[1]) {
      Dims places = in_order(x.dims[1]);
      for (std::size_t& place : places) place /= x.dims[1] / groups;
      *each = take(*each, 0, places, call.budget);
    }
    each->dims = Dims(x.rank() - 1, 1);
    each->dims[0] = each->values.size();
  }
  return scale_and_shift(call, call.builder.reshape(standard, x.dims), &factors, &shifts, call.is_fixed(1));
}

/// Divides by a norm, unless that is 0.
Value normalize(const Call& call, std::int64_t axis, const std::string& norm) {
  // As ONNX defines it, MAX is the largest value and not the largest magnitude.
  const std::map<std::string, Reduction> sizes{{"L1", {Reduce::sum, "abs(x)", "x == 0 ? 1 : x"}},
                                               {"L2", {Reduce::sum, "x * x", "x == 0 ? 1 : sqrt(x)"}},
                                               {"MAX", {Reduce::max, "x", "x == 0 ? 1 : x"}}};
  if (!sizes.contains(norm)) fail("its norm {} is not supported", quote(norm));
  Rows x = call.rows(0);
  const PendingLayer& last = call.builder[x.layer];
  const bool sums_to_one = x.formula == 0 && last.layer.kind == LayerKind::softmax &&
                           last.layer.axis == Axis::channels && last.shape.channels == count(x.dims) &&
                           x.dims[index_in(axis, x.rank())] == count(x.dims);
  if (norm == "L1" && sums_to_one) return x;
  return call.builder.combine("a / b", {x, reduce(call, x, {index_in(axis, x.rank())}, sizes.at(norm))});
}

Value mean_variance_norm(Call& call) {
  call.follow_rows();
  const Rows x = call.rows(0);
  Dims axes =
      axes_in(call.attribute("axes") != nullptr ? call.integers("axes") : Integers{0, 2, 3}, x.rank());
  if (axes.empty()) axes = in_order(x.rank());
  const Rows centred = call.builder.combine("a - b", {x, reduce(call, x, axes, {Reduce::mean})});
  const Rows spread = reduce(call, centred, axes, {Reduce::mean, "x * x", "sqrt(x)"});
  return call.builder.combine("a / b",
                              {centred, call.builder.map(spread, "x + c", call.real("epsilon", 1e-9F))});
}

/// Like `producer_call`, but only for a node whose input starts with the rows.
std::optional<Call> producing_call(const std::optional<Call>& reader, std::size_t input,
                                   std::string_view op) {
  std::optional<Call> call = producer_call(reader, input, op);
  if (call && call->context.rows_places.contains(call->node.inputs[0])) return std::nullopt;
  return call;
}

/// Whether an input of `reader` is the mean of a value along its last axis, which it keeps.
bool is_last_mean(const std::optional<Call>& reader, std::size_t input, const std::string& of) {
  if (const auto pool = producing_call(reader, input, "GlobalAveragePool"))
    return pool->node.inputs[0] == of && pool->dims(0).size() == 3;
  const auto mean = producing_call(reader, input, "ReduceMean");
  return mean && mean->node.inputs[0] == of && mean->integer("keepdims", 1) != 0 &&
         reduced_axes(*mean) == Dims{mean->dims(0).size() - 1};
}

bool is_number(const Call& call, std::size_t input) {
  return call.is_constant(input) && count(call.dims(input)) == 1;
}

}  // namespace

Rows places_along(const Call& call, const Dims& dims, std::size_t axis) {
  Dims own(dims.size(), 1);
  own[axis] = call.budget.spend(dims[axis]);
  const Dims places = in_order(dims[axis]);
  return call.builder.constant_rows(own, {places.begin(), places.end()});
}

Rows place_of_extreme(const Call& call, const Rows& x, std::size_t axis, Reduce which, bool last) {
  LayerBuilder& builder = call.builder;
  const std::string formula = fmt::format("a == b || a != a ? c : {}", last ? 0 : x.dims[axis]);
  const Rows places =
      builder.combine(formula, {x, builder.reduce(x, {axis}, which), places_along(call, x.dims, axis)});
  return builder.reduce(places, {axis}, last ? Reduce::max : Reduce::min);
}

std::optional<Rows> written_out_layer_norm(const Call& call) {
  const auto centred = producing_call(call, 0, "Sub");
  const auto average = producing_call(centred, 1, "ReduceMean");
  const auto padded = producing_call(producing_call(call, 1, "Sqrt"), 0, "Add");
  const auto variance = producing_call(padded, 0, "ReduceMean");
  const auto power = producing_call(variance, 0, "Pow");
  const auto square = power ? power : producing_call(variance, 0, "Mul");
  if (!centred || !average || !padded || !variance || !square) return std::nullopt;
  const std::string& deviations = call.node.inputs[0];
  const bool squares =
      power ? is_number(*power, 1) && power->real(1, "", 0) == 2 : square->node.inputs[1] == deviations;
  if (!squares || square->node.inputs[0] != deviations ||
      average->node.inputs[0] != centred->node.inputs[0] || !is_number(*padded, 1) ||
      reduced_axes(*average) != reduced_axes(*variance) || average->integer("keepdims", 1) == 0 ||
      variance->integer("keepdims", 1) == 0 || call.dims(1).size() != centred->dims(0).size()) {
    return std::nullopt;
  }
  const Rows x = centred->rows(0);
  const Dims axes = reduced_axes(*average);
  // Several axes that are not the whole row are an instance normalisation's, whose weights lie across them.
  if (x.long_axes(axes).size() > 1 && count(permuted(x.dims, axes)) < count(x.step().dims))
    return std::nullopt;
  return call.builder.normalize(call.builder.as_tokens(x, axes), axes, padded->real(1, "", 0),
                                LayerKind::layer_norm);
}

// With c = x - mean(x), Keras writes c * (factors / sqrt(max(mean(c * c) - mean(c) * mean(c), 0) + epsilon)).
std::optional<Rows> keras_layer_norm(const Call& call) {
  const auto centred = producing_call(call, 0, "Sub");
  const auto scaled = producing_call(call, 1, "Mul");
  const auto inverse =
      scaled ? producing_call(scaled, 0, "Reciprocal") : producing_call(call, 1, "Reciprocal");
  const auto padded = producing_call(producing_call(inverse, 0, "Sqrt"), 0, "Add");
  const auto clipped = producing_call(padded, 0, "Max");
  const auto variance = producing_call(clipped, 0, "Sub");
  const auto correction = producing_call(variance, 1, "Mul");
  if (!centred || !padded || !clipped || !variance || !correction || centred->is_constant(0))
    return std::nullopt;
  const std::string& deviations = call.node.inputs[0];
  const Node* const mean = call.context.producer_of(variance->node.inputs[0]);
  const Node* const square =
      mean != nullptr && !mean->inputs.empty() ? call.context.producer_of(mean->inputs[0]) : nullptr;
  if (square == nullptr || square->op != "Mul" || square->inputs != std::vector{deviations, deviations} ||
      !is_last_mean(variance, 0, square->outputs[0]) || !is_last_mean(correction, 0, deviations) ||
      !is_last_mean(correction, 1, deviations) || !is_last_mean(centred, 1, centred->node.inputs[0]) ||
      clipped->node.inputs.size() != 2 || !is_number(*clipped, 1) || clipped->real(1, "", 0) != 0 ||
      !is_number(*padded, 1) ||
      (scaled && (scaled->has_rows(1) || scaled->dims(1) != Dims{call.dims(0).back()})) ||
      call.dims(1).size() != call.dims(0).size())
    return std::nullopt;
  const std::size_t first_layer = call.builder.size();
  const Dims last{call.dims(0).size() - 1};
  Rows x = call.builder.as_tokens(centred->rows(0), last);
  x = call.builder.normalize(x, last, padded->real(1, "", 0), LayerKind::layer_norm);
  if (!scaled) return x;
  x = scale_and_shift(call, x, &scaled->weights(1), nullptr, scaled->is_fixed(1));
  note_parameter_uses(*scaled, first_layer);
  return x;
}

void add_reductions(Operators& operators) {
  const std::map<std::string, Reduction> reductions{{"ReduceMean", {Reduce::mean}},
                                                    {"ReduceMax", {Reduce::max}},
                                                    {"ReduceMin", {Reduce::min}},
                                                    {"ReduceSum", {Reduce::sum}},
                                                    {"ReduceSumSquare", {Reduce::sum, "x * x"}},
                                                    {"ReduceLogSum", {Reduce::sum, "x", "log(x)"}},
                                                    {"ReduceL1", {Reduce::sum, "abs(x)"}},
                                                    {"ReduceL2", {Reduce::sum, "x * x", "sqrt(x)"}}};
  for (const auto& [op, reduction] : reductions)
    operators[op] = [how = reduction](Call& call) { return run_reduction(call, how); };
  const auto global = [](const Reduction& how) {
    return [how](Call& call) { return reduce(call, call.rows(0), axes_from(2, call.dims(0).size()), how); };
  };
  operators.insert({{"GlobalAveragePool", global({Reduce::mean})},
                    {"GlobalMaxPool", global({Reduce::max})},
                    {"ReduceProd", reduce_product},
                    {"ReduceLogSumExp", log_sum_exp},
                    {"LayerNormalization", layer_norm},
                    {"RMSNormalization", layer_norm},
                    {"MeanVarianceNormalization", mean_variance_norm},
                    {"InstanceNormalization", group_norm},
                    {"GroupNormalization", group_norm}});
  operators["ArgMax"] = [](Call& call) { return place_of(call, Reduce::max); };
  operators["ArgMin"] = [](Call& call) { return place_of(call, Reduce::min); };
  operators["LpNormalization"] = [](Call& call) {
    return normalize(call, call.integer("axis", -1), fmt::format("L{}", call.integer("p", 2)));
  };
  operators["Normalizer"] = [](Call& call) {
    call.result_type = ElementType();
    return normalize(call, -1, call.text("norm", "MAX"));
  };
}

}  // namespace flatnet::onnx
