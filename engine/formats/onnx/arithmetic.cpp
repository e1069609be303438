#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "expr/print.hpp"
#include "formats/numbers.hpp"
#include "formats/onnx/composer.hpp"

namespace flatnet::onnx {

using expr::Op;

expr::Id Composer::number(double value, Type type) {
  // The shortest decimal that rounds to the same float reads better in a formula.
  if (precision_ == DType::f32 && type == Type::f32 && std::isfinite(value))
    value = plain_number<double>(fmt::format("{}", static_cast<float>(value))).value_or(value);
  return graph_.constant(value);
}

Composer::Tree Composer::tree(expr::Id id) {
  while (trees_.size() <= id) {
    const expr::Node node = graph_[static_cast<expr::Id>(trees_.size())];
    Tree next;
    for (const expr::Id operand : std::span(node.operands).first(arity(node.op)))
      next = {next.nodes + trees_[operand].nodes, std::max(next.depth, trees_[operand].depth + 1)};
    trees_.push_back(next);
  }
  return trees_[id];
}

std::optional<Rows> Composer::try_formula(Rows x, std::string_view formula, const expr::Names& names) {
  x.formula = expr::parse(graph_, formula, names);
  // Such a tree always prints within a formula's limits.
  if (tree(x.formula).nodes > 200 || tree(x.formula).depth > 40) return std::nullopt;
  return x;
}

Rows Composer::map(const Rows& x, std::string_view formula, double c) {
  const auto result = try_formula(x, formula, {{"x", x.formula}, {"c", graph_.constant(c)}});
  return result ? *result : map(settle(x), formula, c);
}

bool Composer::is_formula(const Rows& x, std::string_view formula) {
  return x.formula == expr::parse(graph_, formula, {{"x", 0}});
}

Rows Composer::filled(const Rows& like, double value) {
  return {like.layer, like.dims, like.order, graph_.constant(value)};
}

std::optional<Affine> Composer::affine_of(expr::Id id) const {
  const expr::Node node = graph_[id];
  if (node.op == Op::input) return Affine{};
  if (node.op == Op::negate) {
    const auto inner = affine_of(node.operands[0]);
    return inner ? std::optional(Affine{-1, 0}.after(*inner)) : inner;
  }
  if (arity(node.op) != 2 || exact_.contains(id)) return std::nullopt;
  const bool leads = graph_[node.operands[0]].op == Op::constant;
  const expr::Node constant = graph_[node.operands[leads ? 0 : 1]];
  const auto inner = affine_of(node.operands[leads ? 1 : 0]);
  const long double c = constant.value;
  if (!inner || constant.op != Op::constant || !std::isfinite(c)) return std::nullopt;
  if (node.op == Op::add) return Affine{1, c}.after(*inner);
  if (node.op == Op::subtract) return (leads ? Affine{-1, c} : Affine{1, -c}).after(*inner);
  if (node.op == Op::multiply) return Affine{c, 0}.after(*inner);
  return node.op != Op::divide || leads || c == 0 ? std::nullopt
                                                  : std::optional(Affine{1 / c, 0}.after(*inner));
}

Rows Composer::settle(Rows x) {
  if (x.formula == 0) return x;
  const auto [place, added] = settled_.try_emplace({x.layer, x.formula});
  if (added) {
    DraftLayer next{{.kind = LayerKind::activation, .sources = {x.layer}}};
    // An activation must read x, so a constant hides behind a test that always fails.
    next.layer.activation = graph_[x.formula].op == Op::constant
                                ? "x < x ? x : " + expr::print(graph_, x.formula)
                                : expr::to_activation(graph_, x.formula, precision_ == DType::f32);
    if (const auto affine = affine_of(x.formula)) next.affines = {*affine};
    place->second = append(std::move(next));
  }
  return {place->second, std::move(x.dims), std::move(x.order)};
}

Rows Composer::scale(Rows x, const Dims& dims, const std::vector<Affine>& affines, WeightRole role) {
  x = settle(broadcast(x, broadcast_dims(x.dims, dims)));
  const Rows table = stored_in_order(0, with_rank(dims, x.rank()));
  // A weight for each channel stays one weight in training. A scaler stays straight after the input.
  if (const Dims varying = table.long_axes(table.order); varying.size() == 1 && x.layer != 0)
    x = to_front(x, varying[0]);

  Dims covered = permuted(x.dims, x.order);
  for (std::size_t end = x.rank(); end > 0 && table.dims[x.order[end - 1]] == 1; --end) covered[end - 1] = 1;
  Constant places{Type::integer, table.dims};
  for (std::size_t i = 0; i < affines.size(); ++i) places.values.push_back(static_cast<double>(i));
  places = onnx::broadcast(onnx::transpose(places, x.order, budget_), covered, budget_);

  const std::size_t distinct = places.values.size();
  if (draft_[x.layer].shape.channels % distinct != 0)
    x.layer = reshaped(x.layer, {distinct, 1, count(x.dims) / distinct});
  const std::size_t channels = budget_.spend(draft_[x.layer].shape.channels);
  DraftLayer next{.layer = {.kind = LayerKind::scale_shift, .sources = {x.layer}, .frozen = role.fixed},
                  .folds = role.folds};
  if (channels == affines.size() && std::ranges::is_sorted(places.values))
    next.origin = std::move(role.origin);
  for (std::size_t c = 0; c < channels; ++c)
    next.affines.push_back(affines[static_cast<std::size_t>(places.values[c / (channels / distinct)])]);
  x.layer = append(std::move(next));
  return x;
}

Rows Composer::constants(const Rows& like, const Dims& dims, const std::vector<double>& values) {
  if (is_uniform(values)) return filled(like, values[0]);
  const auto frozen = [&](double (*stored)(double)) {
    std::vector<Affine> shifts(budget_.spend(values.size()));
    std::ranges::transform(values, shifts.begin(), [&](double value) { return Affine{1, stored(value)}; });
    const Rows rows = scale(filled(like, 0), dims, shifts);
    draft_[rows.layer].layer.kind = LayerKind::scaling;
    return rows;
  };
  if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
    return frozen([](double value) { return value; });
  // A weight must be finite. So an infinity is stored as its sign and NaN as 0, with a mark to divide them by
  // 0.
  const Rows numbers = frozen([](double value) {
    return std::isnan(value) ? 0 : std::isinf(value) ? std::copysign(1.0, value) : value;
  });
  return combine("a / b", {numbers, frozen([](double value) { return std::isfinite(value) ? 1.0 : 0.0; })});
}

Rows Composer::constant_rows(const Dims& dims, const std::vector<double>& values) {
  if (values.empty()) fail("a constant has no values");
  const Rows cell = take(stored_in_order(0, {draft_[0].shape.size()}), 0, {0});
  return broadcast(constants(reshape(cell, {}), dims, values), dims);
}

Rows Composer::combine(std::string_view formula, std::vector<Rows> operands) {
  Dims dims;
  for (const Rows& each : operands) dims = broadcast_dims(dims, each.dims);
  const Rows largest = std::ranges::max(operands, {}, [](const Rows& each) { return count(each.dims); });
  Rows result{0, dims, reshape(largest, with_rank(largest.dims, dims.size())).order};
  for (Rows& each : operands)
    each = settle(arrange(reshape(each, with_rank(each.dims, dims.size())), result.order));
  // Neighbouring axes along which the same operands are repeated become one side of a layer's shape.
  std::vector<Dims> sides;
  for (const std::size_t axis : result.long_axes(result.order)) {
    const auto alike = [&](const Rows& each) {
      return (each.dims[axis] == 1) == (each.dims[sides.back()[0]] == 1);
    };
    if (sides.empty() || !std::ranges::all_of(operands, alike)) sides.emplace_back();
    sides.back().push_back(axis);
  }
  if (sides.size() > 3) {
    for (Rows& each : operands) each = broadcast(each, dims);
    sides.resize(1);
  }
  const bool repeats = std::ranges::any_of(operands, [&](const Rows& each) { return each.dims != dims; });
  sides.resize(3);
  Layer layer{.kind = repeats              ? LayerKind::formula
                      : formula == "a + b" ? LayerKind::add
                      : formula == "a * b" ? LayerKind::multiply
                                           : LayerKind::formula};
  for (const Rows& each : operands) {
    const auto side = [&](std::size_t which) { return count(permuted(each.dims, sides[which])); };
    layer.sources.push_back(
        reshaped(each.layer, repeats ? Shape{side(0), side(1), side(2)} : draft_[operands[0].layer].shape));
    if (layer.kind == LayerKind::formula) layer.names.emplace_back(1, "abc"[layer.names.size()]);
  }
  if (layer.kind == LayerKind::formula) layer.formula = std::string(formula);
  result.layer = append({layer});
  return result;
}

Rows Composer::product(Rows x, std::size_t axis, std::vector<double> matrix, WeightRole role) {
  x = settle(to_front(x, axis));
  const std::size_t inputs = x.dims[axis];
  const std::size_t places = count(x.dims) / inputs;
  x.dims[axis] = matrix.size() / inputs;
  if (places > 1 && draft_[x.layer].shape.channels != inputs)
    x.layer = reshaped(x.layer, {inputs, 1, places});
  const Layer layer{.kind = places > 1 ? LayerKind::convolution : LayerKind::dense,
                    .sources = {x.layer},
                    .units = x.dims[axis],
                    .bias = false,
                    .frozen = role.fixed};
  x.layer = append(
      {.layer = layer, .weights = std::move(matrix), .folds = role.folds, .origin = std::move(role.origin)});
  return x;
}

Rows Composer::standardize(const Rows& x, const Dims& axes, double epsilon) {
  if (count(permuted(x.dims, axes)) == count(x.dims) && epsilon > 0) {
    Rows result = settle(x);
    const std::size_t channels = budget_.spend(draft_[x.layer].shape.channels);
    result.layer =
        append({.layer = {.kind = LayerKind::layer_norm, .sources = {result.layer}, .epsilon = epsilon},
                .affines = std::vector<Affine>(channels)});
    return result;
  }
  const Rows centred = combine("a - b", {x, reduce(x, axes, Reduce::mean)});
  const Rows variance = reduce(map(centred, "x * x"), axes, Reduce::mean);
  return combine("a / b", {centred, map(variance, "sqrt(x + c)", epsilon)});
}

}  // namespace flatnet::onnx
