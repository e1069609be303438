#include "formats/onnx/call.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "formats/onnx/scores.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {

bool Call::has(std::size_t input) const { return input < node.inputs.size() && !node.inputs[input].empty(); }

const Value& Call::value(std::size_t input) const {
  if (!has(input)) fail("it lacks its input {}", input + 1);
  if (const auto own = checked.find(input); own != checked.end()) return own->second;
  const auto found = context.values.find(node.inputs[input]);
  if (found == context.values.end())
    fail("it reads {}, which no earlier node gives in a form that flatnet has", quote(node.inputs[input]));
  if (const auto* failure = std::get_if<Failure>(&found->second)) throw Error(failure->message);
  if (const Constant* known = constant_in(found->second); known != nullptr && known->type == Type::other)
    fail("{} has an element type that flatnet lacks, such as float8", quote(node.inputs[input]));
  return found->second;
}

bool Call::has_rows(std::size_t input) const {
  return !is_constant(input) || constant_or_null(input)->per_row;
}

ElementType Call::type_of_input(std::size_t input) const {
  if (const Constant* known = constant_or_null(input)) return {known->type, known->code};
  return context.element_types.at(node.inputs[input]);
}

std::size_t Call::rows_axis_of(std::size_t input) {
  followed.insert(input);
  return has(input) ? context.rows_place_of(node.inputs[input]).axis : 0;
}

void Call::drop_axes(const Dims& axes) {
  rows_axis -= static_cast<std::size_t>(
      std::ranges::count_if(axes, [&](std::size_t axis) { return axis < rows_axis; }));
}

bool Call::is_learnt(std::size_t input) const {
  const Constant* const known = constant_or_null(input);
  return known != nullptr && context.provenances.contains(node.inputs[input]) && known->values.size() > 1 &&
         (known->type == Type::f32 || known->type == Type::f64) &&
         std::ranges::all_of(known->values,
                             [](double value) { return value > -1e3 && std::isfinite(value); });
}

Dims Call::dims(std::size_t input) const {
  if (is_constant(input)) return constant_or_null(input)->dims;
  if (const Scores* scores = scores_in(value(input))) return scores->dims;
  const auto* padded = std::get_if<Padded>(&value(input));
  if (padded == nullptr) return rows(input).dims;
  Dims result = padded->inner.dims;
  for (std::size_t axis = 0; axis < result.size(); ++axis)
    result[axis] += padded->before[axis] + padded->after[axis];
  return result;
}

Rows Call::rows(std::size_t input) const {
  if (const auto* padded = std::get_if<Padded>(&value(input))) return pad(builder, *padded);
  if (const auto* x = std::get_if<Rows>(&value(input))) return *x;
  if (const Scores* scores = scores_in(value(input))) return spelt_out(builder, *scores, budget);
  if (is_constant(input) && has_rows(input)) return as_rows(input);
  if (is_constant(input))
    fail("its input {} must be computed from the model's input", quote(node.inputs[input]));
  fail("it computes with the labels in {}", quote(node.inputs[input]));
}

Rows Call::as_rows(std::size_t input) const {
  if (!is_constant(input)) return rows(input);
  const Shared each = for_one_row(std::get<Shared>(value(input)), rows_axis);
  each->require_known();
  require_exact(builder, *each);
  if (each->values.empty() || (!one_row() && !each->per_row))
    fail("its constant {} has no values for each row", quote(node.inputs[input]));
  return builder.constant_rows(each->dims, each->values);
}

Shared Call::for_one_row(const Shared& constant, std::size_t axis, std::size_t length) const {
  const Dims& dims = constant->dims;
  if (context.batch < 2 || constant->per_row || axis >= dims.size() ||
      dims[axis] != saturating_product({context.batch, length}) || (length > 1 && rows_outer > 1))
    return constant;
  Constant first = take(*constant, axis, in_order(length), budget);
  Dims places = in_order(budget.spend(dims[axis]));
  for (std::size_t& place : places) place %= length;
  if (take(first, axis, places, budget).values != constant->values) return constant;
  first.origin = {};
  first.per_row = true;
  return share(std::move(first));
}

const Constant& Call::constant(std::size_t input) const {
  if (has_rows(input)) fail("its input {} must be a constant", quote(node.inputs[input]));
  return *constant_or_null(input);
}

const Constant& Call::weights(std::size_t input) const {
  constant(input).require_known();
  return constant(input);
}

Constant Call::take_constant(std::size_t input) const {
  const Constant& source = constant(input);
  const bool is_sole_reader =
      context.readers.at(node.inputs[input]) == 1 && std::get<Shared>(value(input)).use_count() == 1;
  if (!is_sole_reader) return source;
  return std::move(const_cast<Constant&>(source));
}

double Call::real(std::size_t input, std::string_view attribute, double fallback) const {
  if (!has(input)) return real(attribute, fallback);
  if (weights(input).values.size() != 1) fail("its input {} must be one number", quote(node.inputs[input]));
  return weights(input).values[0];
}

Integers Call::integers(std::size_t input, std::string_view attribute) const {
  if (!has(input)) return integers(attribute);
  budget.spend(weights(input).values.size());
  return weights(input).integers();
}

const Constant* Call::attribute(std::string_view name) const {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return nullptr;
  if (found->second.type == Type::other) fail("its attribute {} has a type that flatnet lacks", name);
  return &found->second;
}

double Call::real(std::string_view name, double fallback) const {
  const Constant* found = attribute(name);
  if (found == nullptr) return fallback;
  if (found->values.size() != 1 || found->type == Type::text)
    fail("its attribute {} must be one number", name);
  return found->values[0];
}

std::int64_t Call::integer(std::string_view name, std::int64_t fallback) const {
  return scalar(real(name, static_cast<double>(fallback)), Type::integer).integer(0);
}

Integers Call::integers(std::string_view name) const {
  return attribute(name) != nullptr ? attribute(name)->integers() : Integers();
}

std::string Call::text(std::string_view name, const char* fallback) const {
  const Constant* found = attribute(name);
  if (found != nullptr && found->texts.size() != 1) fail("its attribute {} must be one string", name);
  return found != nullptr ? found->texts[0] : fallback;
}

// A file with a batch size of 1 may use its first axis for something else, and that axis is then longer than
// 1.
void Call::keep_rows_apart(const Rows& x, std::size_t axis) const {
  if (axis == rows_axis && (!one_row() || x.dims[0] == 1)) mixes_rows();
}

void Call::check_broadcast(const Rows& x, const Dims& dims) const {
  if (one_row()) return;
  if (dims.size() > x.rank()) mixes_rows();
  if (x.rank() > 0 && with_rank(dims, x.rank())[rows_axis] != 1)
    fail("it has a different constant for each row");
}

std::optional<Call> producer_call(const std::optional<Call>& reader, std::size_t input, std::string_view op) {
  if (!reader || !reader->has(input)) return std::nullopt;
  const Node* const node = reader->context.producer_of(reader->node.inputs[input]);
  if (node == nullptr || node->op != op) return std::nullopt;
  return Call{reader->context, *node};
}

std::string quoted_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + quote(port.name);
  return names;
}

void decline(const Node& node, std::string_view cause) {
  const std::string& name = node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  fail("{} node {}: {}", printable(node.op.substr(0, 64)), quote(name), cause);
}

void mixes_rows() { fail("it mixes rows, which flatnet keeps apart along the first axis"); }

std::size_t index_in(std::int64_t index, std::size_t size, const char* what) {
  const auto end = static_cast<std::int64_t>(size);
  if (index < -end || index >= end) fail("its {} is {}, and there are only {}", what, index, size);
  return static_cast<std::size_t>(index < 0 ? index + end : index);
}

Dims axes_in(const Integers& axes, std::size_t rank) {
  Dims result;
  std::vector<bool> seen(rank);
  for (const std::int64_t axis : axes) {
    result.push_back(index_in(axis, rank));
    if (seen[result.back()]) fail("it names axis {} twice", axis);
    seen[result.back()] = true;
  }
  return result;
}

Shared share(Constant constant) { return std::make_shared<Constant>(std::move(constant)); }

Rows pad(LayerBuilder& builder, const Padded& padded) {
  Rows x = padded.inner;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (axis == x.time && padded.before[axis] + padded.after[axis] > 0) x = builder.joined(x);
    const auto border = [&](std::size_t size) {
      Dims dims = x.dims;
      dims[axis] = size;
      return builder.broadcast(builder.filled(builder.take(x, axis, {0}), padded.value), dims);
    };
    std::vector<Rows> parts{x};
    if (padded.before[axis] > 0) parts.insert(parts.begin(), border(padded.before[axis]));
    if (padded.after[axis] > 0) parts.push_back(border(padded.after[axis]));
    x = builder.concat(parts, axis);
  }
  return x;
}

bool is_comparison(std::string_view op) {
  return op == "Equal" || op.starts_with("Less") || op.starts_with("Greater");
}

bool is_encoder(std::string_view op) { return is_among(op, {"Imputer", "LabelEncoder", "OneHotEncoder"}); }

bool only_moves(std::string_view op) {
  return is_among(op, {"ArrayFeatureExtractor", "Dropout", "Expand", "Flatten", "Gather", "GatherElements",
                       "GatherND", "Identity", "Reshape", "SequenceAt", "Slice", "Split", "SplitToSequence",
                       "Squeeze", "Tile", "Transpose", "Unsqueeze"});
}

std::size_t inputs_with_values(const Node& node) {
  const std::size_t all = node.inputs.size();
  if (is_among(node.op, {"EyeLike", "Shape", "Size"})) return 0;
  if (node.op == "Resize" || node.op == "Upsample") return std::min<std::size_t>(all, 1);
  if (is_recurrent(node.op)) return std::min<std::size_t>(all, 4);
  return std::min<std::size_t>(all, node.op == "CastLike" ? 1 : node.op == "BatchNormalization" ? 3 : all);
}

ElementType cast_target(const Node& node) {
  const auto to = node.attributes.find("to");
  const bool casts = node.op == "Cast" && to != node.attributes.end() && to->second.type == Type::integer &&
                     to->second.values.size() == 1;
  return casts ? ElementType::of(to->second.integer(0)) : ElementType{Type::other};
}

LayerOrigin origin_as(const Constant& constant, bool shifts) {
  if (constant.origin.name.empty()) return {};
  return shifts ? LayerOrigin{.shifts = constant.origin, .offsets = constant.values}
                : LayerOrigin{.factors = constant.origin};
}

std::vector<Affine> affines_of(const Constant& constant, Affine (*affine)(long double)) {
  std::vector<Affine> affines(constant.values.size());
  std::ranges::transform(constant.values, affines.begin(), affine);
  return affines;
}

Rows scale_and_shift(const Call& call, const Rows& x, const Constant* factors, const Constant* shifts,
                     bool fixed) {
  Rows result = x;
  for (const bool shifting : {false, true}) {
    const Constant* each = shifting ? shifts : factors;
    if (each == nullptr) continue;
    call.check_broadcast(x, each->dims);
    if (broadcast_dims(x.dims, each->dims) != x.dims)
      fail("the shape {} does not fit {}", dims_text(each->dims), dims_text(x.dims));
    result = call.builder.scale(result, each->dims, affines_of(*each, shifting ? plus : times),
                                {.folds = true, .fixed = fixed, .origin = origin_as(*each, shifting)});
  }
  return result;
}

}  // namespace flatnet::onnx
