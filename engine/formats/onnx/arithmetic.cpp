// The part of `LayerBuilder` that computes: formulas, scalers, products and normalisation.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "expr/print.hpp"
#include "formats/numbers.hpp"
#include "formats/onnx/layer_builder.hpp"

namespace flatnet::onnx {

using expr::Op;

expr::Id LayerBuilder::number(double value, Type type) {
  // The shortest decimal that rounds to the same float reads better in a formula.
  if (precision_ == DType::f32 && type == Type::f32 && std::isfinite(value))
    value = plain_number<double>(fmt::format("{}", static_cast<float>(value))).value_or(value);
  return graph_.constant(value);
}

LayerBuilder::TreeSize LayerBuilder::tree_size(expr::Id id) {
  while (tree_sizes_.size() <= id) {
    const expr::Node node = graph_[static_cast<expr::Id>(tree_sizes_.size())];
    TreeSize next;
    for (const expr::Id operand : std::span(node.operands).first(arity(node.op)))
      next = {next.nodes + tree_sizes_[operand].nodes, std::max(next.depth, tree_sizes_[operand].depth + 1)};
    tree_sizes_.push_back(next);
  }
  return tree_sizes_[id];
}

std::optional<Rows> LayerBuilder::try_formula(Rows x, std::string_view formula, const expr::Names& names) {
  x.formula = expr::parse(graph_, formula, names);
  // A tree within these bounds always prints to a text that the formula parser accepts.
  if (tree_size(x.formula).nodes > 200 || tree_size(x.formula).depth > 40) return std::nullopt;
  return x;
}

Rows LayerBuilder::map(const Rows& x, std::string_view formula, double c) {
  const auto result = try_formula(x, formula, {{"x", x.formula}, {"c", graph_.constant(c)}});
  return result ? *result : map(materialize(x), formula, c);
}

bool LayerBuilder::is_formula(const Rows& x, std::string_view formula) {
  return x.formula == expr::parse(graph_, formula, {{"x", 0}});
}

Rows LayerBuilder::filled(const Rows& like, double value) {
  return {like.layer, like.dims, like.order, graph_.constant(value), like.time};
}

std::optional<Affine> LayerBuilder::affine_of(expr::Id id) const {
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

Rows LayerBuilder::materialize(Rows x) {
  if (x.formula == 0) return x;
  const auto [place, added] = materialized_.try_emplace({x.layer, x.formula});
  if (added) {
    PendingLayer next{{.kind = LayerKind::activation, .sources = {x.layer}}};
    // An activation must read x, so a constant hides behind a test that always fails.
    next.layer.activation = graph_[x.formula].op == Op::constant
                                ? "x < x ? x : " + expr::print(graph_, x.formula)
                                : expr::to_activation(graph_, x.formula, precision_ == DType::f32);
    if (const auto affine = affine_of(x.formula)) next.affines = {*affine};
    place->second = append(std::move(next));
  }
  return {place->second, std::move(x.dims), std::move(x.order), 0, x.time};
}

Rows LayerBuilder::scale(Rows x, const Dims& dims, const std::vector<Affine>& affines, WeightRole role) {
  x = materialize(broadcast(x, broadcast_dims(x.dims, dims)));
  const Rows weights = stored_in_order(0, with_rank(dims, x.rank()));
  if (x.is_sequence() && weights.dims[x.time] == 1)
    return scale(x.step(), dims, affines, std::move(role)).at_steps_of(x);
  x = joined(x);
  // Weights that vary along one axis get that axis as their channels, so that training keeps one copy of
  // each. A scaler of the input is not moved, so that it stays the first layer.
  if (const Dims varying = weights.long_axes(weights.order); varying.size() == 1 && x.layer != 0)
    x = to_front(x, varying[0]);

  Dims covered = permuted(x.dims, x.order);
  for (std::size_t end = x.rank(); end > 0 && weights.dims[x.order[end - 1]] == 1; --end)
    covered[end - 1] = 1;
  Constant places{Type::integer, weights.dims};
  for (std::size_t i = 0; i < affines.size(); ++i) places.values.push_back(static_cast<double>(i));
  places = onnx::broadcast(onnx::transpose(places, x.order, budget_), covered, budget_);

  const std::size_t distinct = places.values.size();
  if (layers_[x.layer].shape.channels % distinct != 0)
    x.layer = reshaped(x.layer, {distinct, 1, count(x.dims) / distinct});
  const std::size_t channels = budget_.spend(layers_[x.layer].shape.channels);
  PendingLayer next{.layer = {.kind = LayerKind::scale_shift, .sources = {x.layer}, .frozen = role.fixed},
                    .folds = role.folds};
  if (channels == affines.size() && std::ranges::is_sorted(places.values))
    next.origin = std::move(role.origin);
  for (std::size_t c = 0; c < channels; ++c)
    next.affines.push_back(affines[static_cast<std::size_t>(places.values[c / (channels / distinct)])]);
  x.layer = append(std::move(next));
  return x;
}

Rows LayerBuilder::constants(const Rows& like, const Dims& dims, const std::vector<double>& values) {
  if (is_uniform(values)) return filled(like, values[0]);
  const auto frozen = [&](double (*stored)(double)) {
    std::vector<Affine> shifts(budget_.spend(values.size()));
    std::ranges::transform(values, shifts.begin(), [&](double value) { return Affine{1, stored(value)}; });
    const Rows rows = scale(filled(like, 0), dims, shifts);
    layers_[rows.layer].layer.kind = LayerKind::scaling;
    return rows;
  };
  if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
    return frozen([](double value) { return value; });
  // A weight must be finite. So an infinity is stored as its sign and NaN as 0, and a second layer holds the
  // divisors that restore them: 0 for these, and 1 for the other values.
  const Rows numbers = frozen([](double value) {
    return std::isnan(value) ? 0 : std::isinf(value) ? std::copysign(1.0, value) : value;
  });
  return combine("a / b", {numbers, frozen([](double value) { return std::isfinite(value) ? 1.0 : 0.0; })});
}

Rows LayerBuilder::constant_rows(const Dims& dims, const std::vector<double>& values) {
  if (values.empty()) fail("a constant has no values");
  // A constant must read some layer. Inside a loop, one of the loop's own keeps the network causal.
  const std::size_t source = is_in_loop() ? loop_layer_ : 0;
  Rows first = take(stored_in_order(source, {layers_[source].shape.size()}), 0, {0});
  if (!is_in_loop() && layers_[0].steps > 0) {
    first = at_end(first, false);
    constant_roots_.insert(first.layer);
  }
  return broadcast(constants(reshape(first, {}), dims, values), dims);
}

Rows LayerBuilder::combine(std::string_view formula, std::vector<Rows> operands) {
  Dims dims;
  for (const Rows& each : operands) dims = broadcast_dims(dims, each.dims);
  if (std::ranges::any_of(operands, &Rows::is_sequence)) {
    for (Rows& each : operands) each = reshape(each, with_rank(each.dims, dims.size()));
    if (const auto sequence = to_steps(operands, none))
      return combine(formula, operands).at_steps_of(*sequence);
  }
  const Rows largest = std::ranges::max(operands, {}, [](const Rows& each) { return count(each.dims); });
  Rows result{0, dims, reshape(largest, with_rank(largest.dims, dims.size())).order};
  for (Rows& each : operands)
    each = materialize(arrange(reshape(each, with_rank(each.dims, dims.size())), result.order));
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
        reshaped(each.layer, repeats ? Shape{side(0), side(1), side(2)} : layers_[operands[0].layer].shape));
    if (layer.kind == LayerKind::formula) layer.names.emplace_back(1, "abcd"[layer.names.size()]);
  }
  if (layer.kind == LayerKind::formula) layer.formula = std::string(formula);
  result.layer = append({layer});
  return result;
}

Rows LayerBuilder::product(Rows x, std::size_t axis, std::vector<double> matrix, WeightRole role,
                           const std::vector<double>& biases) {
  if (x.is_sequence() && axis != x.time)
    return product(x.step(), axis, std::move(matrix), std::move(role), biases).at_steps_of(x);
  x = materialize(to_front(joined(x), axis));
  const std::size_t inputs = x.dims[axis];
  const std::size_t places = count(x.dims) / inputs;
  x.dims[axis] = matrix.size() / inputs;
  if (places > 1 && layers_[x.layer].shape.channels != inputs)
    x.layer = reshaped(x.layer, {inputs, 1, places});
  const Layer layer{.kind = places > 1 ? LayerKind::convolution : LayerKind::dense,
                    .sources = {x.layer},
                    .units = x.dims[axis],
                    .bias = !biases.empty(),
                    .frozen = role.fixed};
  matrix.insert(matrix.end(), biases.begin(), biases.end());
  x.layer = append({.layer = layer,
                    .weights = std::move(matrix),
                    .folds = role.folds,
                    .origin = std::move(role.origin),
                    .gate = std::move(role.gate)});
  return x;
}

Rows LayerBuilder::normalize(const Rows& x, const Dims& axes, double epsilon, LayerKind kind) {
  if (x.is_sequence())
    return std::ranges::count(axes, x.time) > 0 ? normalize(joined(x), axes, epsilon, kind)
                                                : normalize(x.step(), axes, epsilon, kind).at_steps_of(x);
  const Dims own = x.long_axes(axes);
  const std::size_t length = count(permuted(x.dims, axes));
  const bool is_whole_row = length == count(x.dims);
  // The axes become the layer's channels, if one rotation can bring them all to the front.
  Dims order = x.order;
  if (!own.empty()) std::ranges::rotate(order, std::ranges::find(order, own[0]));
  const bool lead =
      !own.empty() &&
      std::ranges::equal(own, std::span<const std::size_t>(x.long_axes(order)).first(own.size()));
  if (!(epsilon > 0) || (!is_whole_row && !lead)) return normalize_by_parts(x, axes, epsilon, kind);
  Rows result = materialize(is_whole_row ? x : arrange(x, order));
  Layer layer{.kind = kind, .sources = {result.layer}, .epsilon = epsilon};
  if (!is_whole_row) {
    layer.norm_axis = Axis::channels;
    if (layers_[result.layer].shape.channels != length)
      layer.sources = {reshaped(result.layer, {length, 1, count(x.dims) / length})};
  }
  // The features of a sole token become the channels too, so that the norm can hold their weights.
  if (is_whole_row && has_attention_ && own.size() == 1 && layers_[result.layer].shape.channels == 1)
    layer.sources = {reshaped(result.layer, {length})};
  const std::size_t channels = budget_.spend(layers_[layer.sources[0]].shape.channels);
  result.layer = append({.layer = layer, .affines = std::vector<Affine>(channels)});
  return result;
}

Rows LayerBuilder::normalize_by_parts(const Rows& x, const Dims& axes, double epsilon, LayerKind kind) {
  const Rows centred =
      kind == LayerKind::layer_norm ? combine("a - b", {x, reduce(x, axes, Reduce::mean)}) : x;
  const Rows variance = reduce(map(centred, "x * x"), axes, Reduce::mean);
  return combine("a / b", {centred, map(variance, "sqrt(x + c)", epsilon)});
}

}  // namespace flatnet::onnx
