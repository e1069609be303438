// The operators of the domain ai.onnx.ml, in which scikit-learn's scalers, encoders and linear models are
// exported.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

void name_classes(const Call& call, const Constant& labels) {
  call.budget.spend(8 * labels.values.size());
  call.context.classes = labels.texts;
  if (!labels.texts.empty()) return;
  for (const double label : labels.values) call.context.classes.push_back(fmt::format("{}", label));
}

void name_classes(const Call& call) {
  for (const char* name : {"classlabels_strings", "classlabels_int64s", "classlabels_ints"}) {
    const Constant* labels = call.attribute(name);
    if (labels != nullptr && !labels->values.empty()) name_classes(call, *labels);
  }
}

Rows table_input(const Call& call) {
  Rows x = call.rows(0);
  call.keep_rows_apart(x, index_in(-1, x.rank()));
  if (x.rank() > 2) fail("its input must be a table");
  return x;
}

Value scaler(Call& call) {
  call.result_type = ElementType();
  const Rows x = table_input(call);
  const auto column = [&](const char* name, std::size_t index, double fallback) {
    const Constant* given = call.attribute(name);
    if (given == nullptr) return fallback;
    if (given->values.size() != 1 && given->values.size() != x.dims.back())
      fail("it has {} values of {} for {} columns", given->values.size(), name, x.dims.back());
    return given->values[index % given->values.size()];
  };
  std::vector<Affine> affines(call.budget.spend(x.dims.back()));
  for (std::size_t i = 0; i < affines.size(); ++i)
    affines[i] = Affine{column("scale", i, 1), 0}.after({1, -column("offset", i, 0)});
  return call.builder.scale(x, {affines.size()}, affines, {.fixed = true});
}

/// FeatureVectorizer joins its inputs' columns. It cuts each input to its given width, or fills it with
/// zeros.
Value join_features(Call& call) {
  call.result_type = ElementType();
  const Integers widths = call.integers("inputdimensions");
  if (widths.empty() || widths.size() != call.node.inputs.size() || std::ranges::min(widths) < 1)
    fail("its inputdimensions do not fit its {} input(s)", call.node.inputs.size());
  std::vector<Rows> parts;
  bool are_whole = true;
  for (const std::int64_t given : widths) {
    const Rows x = call.as_rows(parts.size());
    if (x.rank() < 2 && !call.one_row()) mixes_rows();
    const std::size_t lines = x.rank() < 2 ? 1 : x.dims[0];
    if (!parts.empty() && lines != parts[0].dims[0]) fail("its inputs differ in their count of rows");
    const std::size_t has = count(x.dims) / lines;
    const std::size_t width = call.budget.spend(static_cast<std::size_t>(given));
    const Rows kept =
        call.builder.take(call.builder.reshape(x, {lines, has}), 1, in_order(std::min(has, width)));
    parts.push_back(pad(call.builder, {kept, {0, 0}, {0, width - kept.dims[1]}}));
    are_whole = are_whole && lines == 1 && has == width;
  }
  if (const auto row = all_inputs_joined(call); row && are_whole) return *row;
  return call.builder.concat(parts, 1);
}

/// Returns the labels at computed indices, as numbers if the network can hold those exactly.
Value labels_at(const Call& call, const Constant& labels, const Rows& places) {
  const auto is_exact = [](double value) { return std::abs(value) <= 0x1p24; };
  if (labels.type == Type::text ||
      (labels.type == Type::integer && !std::ranges::all_of(labels.values, is_exact))) {
    name_classes(call, labels);
    return Label{places};
  }
  return look_up(call, list(labels.values, labels.type), places, true);
}

Value extract(Call& call) {
  if (call.has_rows(1)) {
    if (call.constant(0).dims.size() != 1 || count(call.dims(1)) != 1)
      fail("it takes several computed places in a row");
    name_classes(call, call.constant(0));
    // The operator puts all the rows' places into one row of its result.
    call.rows_axis = call.one_row() ? 0 : 1;
    const Value labels = labels_at(call, call.constant(0), call.builder.reshape(call.rows(1), {1, 1}));
    if (std::holds_alternative<Label>(labels)) call.rows_axis = 0;
    return labels;
  }
  const Rows x = table_input(call);
  Dims columns;
  for (const std::int64_t index : call.integers(1, ""))
    columns.push_back(index_in(index, x.dims.back(), "column"));
  return call.builder.take(x, x.rank() - 1, columns);
}

/// Whether the second half is the first, negated.
bool opposed(const Constant* given) {
  if (given == nullptr) return true;
  const std::span values(given->values);
  return std::ranges::equal(values.first(values.size() / 2), values.subspan(values.size() / 2), {},
                            std::negate());
}

Rows linear_scores(Call& call) {
  call.result_type = ElementType();
  Rows x = table_input(call);
  const std::size_t axis = x.rank() - 1;
  const Constant* given = call.attribute("coefficients");
  if (given == nullptr || given->values.size() % x.dims[axis] != 0)
    fail("its coefficients do not fit its input");
  const Constant matrix{Type::f32, {given->values.size() / x.dims[axis], x.dims[axis]}, given->values};
  x = call.builder.product(x, axis, transpose(matrix, {1, 0}, call.budget).values);
  return scale_and_shift(call, x, nullptr, call.attribute("intercepts"));
}

/// Adjusts scores so that the best class still has the largest probability after a sigmoid, which rounds
/// large scores to 1 and very small ones to 0. The others stay a few units in the last place below the best.
Rows keep_best_apart(const Call& call, const Rows& x) {
  const Rows peak = call.builder.reduce(x, {x.rank() - 1}, Reduce::max);
  const bool is_float64 = call.builder.precision() == DType::f64;
  return call.builder.combine(
      fmt::format("a == b ? (a < {0} ? {1} : a) : a > 0 ? -log(exp(-a) + {2}) : a", is_float64 ? -745 : -104,
                  is_float64 ? -700 : -85, is_float64 ? 0x1p-50 : 0x1p-21),
      {x, peak});
}

/// Applies the node's `post_transform` to its scores.
Rows transformed(const Call& call, Rows x) {
  const std::size_t axis = x.rank() - 1;
  const Constant* given = call.attribute("coefficients");
  const std::string transform = call.text("post_transform", "NONE");
  if (transform == "NONE") return x;
  if (transform == "LOGISTIC" && x.dims[axis] == 2 && opposed(given) &&
      opposed(call.attribute("intercepts"))) {
    // The same probabilities as a softmax, which trains with cross-entropy.
    x = call.builder.scale(x, {}, {{0.5, 0}}, {.folds = true, .fixed = true});
    return call.builder.softmax(x, axis, LayerKind::softmax);
  }
  if (x.dims[axis] > 1 && transform == "LOGISTIC")
    return call.builder.map(call.node.op == "LinearClassifier" ? keep_best_apart(call, x) : x, "sigmoid(x)");
  if (x.dims[axis] > 1 && transform == "SOFTMAX") return call.builder.softmax(x, axis, LayerKind::softmax);
  fail("its post_transform {} of {} score(s) is not supported", quote(transform), x.dims[axis]);
}

const Constant& first_attribute(const Call& call, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const Constant* found = call.attribute(name); found != nullptr && !found->values.empty())
      return *found;
  }
  fail("it has no {}", *names.begin());
}

Value linear_classifier(Call& call) {
  const Rows scores = linear_scores(call);
  if (scores.dims.back() == 1) fail("it has one score for two classes");
  name_classes(call);
  call.more_outputs = {transformed(call, scores)};
  call.result_type = ElementType::index();
  call.later_type = ElementType();
  Rows best = call.builder.reshape(place_of_extreme(call, scores, scores.rank() - 1, Reduce::max),
                                   {count(scores.dims) / scores.dims.back()});
  if (call.context.classes.empty()) return best;
  return labels_at(call, first_attribute(call, {"classlabels_strings", "classlabels_ints"}), best);
}

Value imputer(Call& call) {
  const Rows x = table_input(call);
  const Constant& fills = first_attribute(call, {"imputed_value_floats", "imputed_value_int64s"});
  if (fills.values.size() != 1 && fills.values.size() != x.dims.back())
    fail("it has {} values for {} columns", fills.values.size(), x.dims.back());
  const double gap =
      call.real(fills.type == Type::integer ? "replaced_value_int64" : "replaced_value_float", 0);
  const Rows fill = call.builder.constants(x, {fills.values.size()}, fills.values);
  if (std::isnan(gap)) return call.builder.combine("a != a ? b : a", {x, fill});
  return call.builder.combine("c ? b : a", {x, fill, call.builder.map(x, "x == c", gap)});
}

/// Returns a tensor with a new last axis that has an element for each key: 1 if x equals the key, and
/// otherwise 0.
Rows matches(const Call& call, const Rows& x, const Constant& keys) {
  keys.require_known();
  const bool is_float32 = call.builder.precision() == DType::f32;
  if (is_float32 && std::ranges::any_of(keys.values, [](double key) {
        return std::isfinite(key) && static_cast<float>(key) != key;
      }))
    fail("it has keys that float32 cannot hold");
  Dims dims = x.dims;
  dims.push_back(1);
  const Rows own = call.builder.constant_rows({keys.values.size()}, keys.values);
  return call.builder.combine("a == b || a != a && b != b", {call.builder.reshape(x, dims), own});
}

Value one_hot_encoder(Call& call) {
  call.result_type = ElementType();
  Rows x = call.rows(0);
  if (call.type_of_input(0).type != Type::integer) x = call.builder.map(x, truncated);
  Rows hot = matches(call, x, first_attribute(call, {"cats_int64s", "cats_strings"}));
  if (call.integer("zeros", 1) != 0) return hot;
  // With zeros = 0, an unknown category is an error, which shows as NaN.
  return call.builder.combine("b > 0 ? a : 0 / 0",
                              {hot, call.builder.reduce(hot, {hot.rank() - 1}, Reduce::max)});
}

Value label_encoder(Call& call) {
  LayerBuilder& builder = call.builder;
  const Constant& keys = first_attribute(call, {"keys_int64s", "keys_floats", "keys_tensor", "keys_strings"});
  const Constant& values =
      first_attribute(call, {"values_int64s", "values_floats", "values_tensor", "values_strings"});
  values.require_known();
  if (keys.values.size() != values.values.size())
    fail("it has {} keys for {} values", keys.values.size(), values.values.size());
  const bool is_whole = values.type == Type::integer;
  call.result_type =
      is_whole && values.code == 0 ? ElementType::index() : ElementType{values.type, values.code};
  const double otherwise =
      call.real("default_tensor", call.real(is_whole ? "default_int64" : "default_float", is_whole ? -1 : 0));
  const Rows x = call.rows(0);
  const Rows hot = matches(call, x, keys);
  // Of equal keys, the last counts.
  const Rows place = builder.reduce(
      builder.combine("a ? b : -1", {hot, places_along(call, hot.dims, x.rank())}), {x.rank()}, Reduce::max);
  const Rows found = builder.reshape(place, x.dims);
  return builder.combine("a < 0 ? c : b",
                         {found, look_up(call, list(values.values, values.type), found, true),
                          builder.filled(found, otherwise)});
}

}  // namespace

void add_ml_operators(Operators& operators) {
  operators.insert({{"Scaler", scaler},
                    {"ArrayFeatureExtractor", extract},
                    {"FeatureVectorizer", join_features},
                    {"LinearClassifier", linear_classifier},
                    {"Imputer", imputer},
                    {"OneHotEncoder", one_hot_encoder},
                    {"LabelEncoder", label_encoder}});
  operators["LinearRegressor"] = [](Call& call) { return transformed(call, linear_scores(call)); };
  operators["ZipMap"] = [](Call& call) {
    name_classes(call);
    return call.rows(0);
  };
}

}  // namespace flatnet::onnx
