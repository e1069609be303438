#include <algorithm>

#include "core/fail.hpp"
#include "formats/onnx/call.hpp"

namespace flatnet::onnx {
namespace {

void name_classes(const Call& call, const Constant* labels) {
  if (labels == nullptr) return;
  call.budget.spend(8 * labels->values.size());
  call.context.classes = labels->texts;
  if (!labels->texts.empty()) return;
  for (const double label : labels->values) call.context.classes.push_back(fmt::format("{}", label));
}

void name_classes(const Call& call) {
  for (const char* name : {"classlabels_strings", "classlabels_int64s", "classlabels_ints"}) {
    const Constant* labels = call.attribute(name);
    if (labels != nullptr && !labels->values.empty()) name_classes(call, labels);
  }
}

Rows table(const Call& call) {
  Rows x = call.rows(0);
  call.keep_rows_apart(x, index_in(-1, x.rank()));
  if (x.rank() > 2) fail("its input must be a table");
  return x;
}

Value scaler(Call& call) {
  const Rows x = table(call);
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
  return call.composer.scale(x, {affines.size()}, affines);
}

Value extract(Call& call) {
  if (const auto* decision = std::get_if<Decision>(&call.value(1))) {
    if (decision->origin->op == "ArgMax") name_classes(call, &call.constant(0));
    return *decision;
  }
  const Rows x = table(call);
  Dims columns;
  for (const std::int64_t index : call.integers(1, ""))
    columns.push_back(index_in(index, x.dims.back(), "column"));
  return call.composer.take(x, x.rank() - 1, columns);
}

/// Whether the second half is the first, negated.
bool opposed(const Constant* given) {
  if (given == nullptr) return true;
  const std::span values(given->values);
  return std::ranges::equal(values.first(values.size() / 2), values.subspan(values.size() / 2), {},
                            std::negate());
}

Rows linear_model(const Call& call) {
  Rows x = table(call);
  const std::size_t axis = x.rank() - 1;
  const Constant* given = call.attribute("coefficients");
  if (given == nullptr || given->values.size() % x.dims[axis] != 0)
    fail("its coefficients do not fit its input");
  const Constant matrix{Type::f32, {given->values.size() / x.dims[axis], x.dims[axis]}, given->values};
  x = call.composer.product(x, axis, transpose(matrix, {1, 0}, call.budget).values);
  x = scale_and_shift(call, x, nullptr, call.attribute("intercepts"));
  const std::string transform = call.text("post_transform", "NONE");
  if (transform == "NONE") return x;
  if (transform == "LOGISTIC" && x.dims[axis] == 2 && opposed(given) &&
      opposed(call.attribute("intercepts"))) {
    // The same probabilities as a softmax, which trains with cross-entropy.
    x = call.composer.scale(x, {}, {{0.5, 0}}, true);
    return call.composer.softmax(x, axis, LayerKind::softmax);
  }
  if (x.dims[axis] > 1 && transform == "LOGISTIC") return call.composer.map(x, "sigmoid(x)");
  if (x.dims[axis] > 1 && transform == "SOFTMAX") return call.composer.softmax(x, axis, LayerKind::softmax);
  fail("its post_transform {} of {} score(s) is not supported", quote(transform), x.dims[axis]);
}

}  // namespace

void add_ml_operators(Operators& operators) {
  operators.insert(
      {{"Scaler", scaler}, {"ArrayFeatureExtractor", extract}, {"LinearRegressor", linear_model}});
  operators["LinearClassifier"] = [](Call& call) {
    const Rows scores = linear_model(call);
    if (scores.dims.back() == 1) fail("it has one score for two classes");
    name_classes(call);
    call.more_outputs = {scores};
    return Decision{&call.node};
  };
  operators["ArgMax"] = [](Call& call) {
    call.keep_rows_apart(call.rows(0), index_in(call.integer("axis", 0), call.dims(0).size()));
    return Decision{&call.node};
  };
  operators["ZipMap"] = [](Call& call) {
    name_classes(call);
    return call.rows(0);
  };
}

}  // namespace flatnet::onnx
