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

std::optional<Line> Composer::line_of(expr::Id id) const {
  const expr::Node node = graph_[id];
  if (node.op == Op::input) return Line{};
  if (node.op == Op::negate) {
    const auto inner = line_of(node.operands[0]);
    return inner ? std::optional(Line{-1, 0}.after(*inner)) : inner;
  }
  if (node.op < Op::add || node.op > Op::divide) return std::nullopt;
  const bool leads = graph_[node.operands[0]].op == Op::constant;
  const expr::Node constant = graph_[node.operands[leads ? 0 : 1]];
  const auto inner = line_of(node.operands[leads ? 1 : 0]);
  const long double c = constant.value;
  if (!inner || constant.op != Op::constant || !std::isfinite(c)) return std::nullopt;
  if (node.op == Op::add) return Line{1, c}.after(*inner);
  if (node.op == Op::subtract) return (leads ? Line{-1, c} : Line{1, -c}).after(*inner);
  if (node.op == Op::multiply) return Line{c, 0}.after(*inner);
  return leads || c == 0 ? std::nullopt : std::optional(Line{1 / c, 0}.after(*inner));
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
    if (const auto line = line_of(x.formula)) next.lines = {*line};
    place->second = append(std::move(next));
  }
  return {place->second, std::move(x.dims), std::move(x.order)};
}

Rows Composer::scale(Rows x, const Dims& dims, const std::vector<Line>& lines, bool folds) {
  x = settle(broadcast(x, broadcast_dims(x.dims, dims)));
  const Rows table = stored_in_order(0, with_rank(dims, x.rank()));
  // A weight for each channel stays one weight in training. A scaler stays straight after the input.
  if (const Dims varying = table.long_axes(table.order); varying.size() == 1 && x.layer != 0)
    x = to_front(x, varying[0]);

  Dims covered = permuted(x.dims, x.order);
  for (std::size_t end = x.rank(); end > 0 && table.dims[x.order[end - 1]] == 1; --end) covered[end - 1] = 1;
  Constant places{Type::integer, table.dims};
  for (std::size_t i = 0; i < lines.size(); ++i) places.values.push_back(static_cast<double>(i));
  places = onnx::broadcast(onnx::transpose(places, x.order, budget_), covered, budget_);

  const std::size_t distinct = places.values.size();
  if (draft_[x.layer].shape.channels % distinct != 0)
    x.layer = reshaped(x.layer, {distinct, 1, count(x.dims) / distinct});
  const std::size_t channels = budget_.spend(draft_[x.layer].shape.channels);
  DraftLayer next{.layer = {.kind = LayerKind::scale_shift, .sources = {x.layer}}, .folds = folds};
  for (std::size_t c = 0; c < channels; ++c)
    next.lines.push_back(lines[static_cast<std::size_t>(places.values[c / (channels / distinct)])]);
  x.layer = append(std::move(next));
  return x;
}

Rows Composer::join(Rows a, Rows b, LayerKind kind) {
  const Dims dims = broadcast_dims(a.dims, b.dims);
  if (count(b.dims) > count(a.dims)) std::swap(a, b);
  a = settle(broadcast(a, dims));
  b = settle(broadcast(arrange(reshape(b, with_rank(b.dims, dims.size())), a.order), dims));
  const Shape shape = draft_[a.layer].shape;
  a.layer = append({{.kind = kind == LayerKind::max_pool ? LayerKind::concat : kind,
                     .sources = {a.layer, reshaped(b.layer, shape)}}});
  if (kind == LayerKind::max_pool) {
    const std::size_t pair = reshaped(a.layer, {1, 2, shape.size()});
    a.layer = append({{.kind = kind, .sources = {pair}, .window = {.size = {2, 1}}}});
  }
  return a;
}

Rows Composer::product(Rows x, std::size_t axis, std::vector<double> matrix, bool folds) {
  x = settle(to_front(x, axis));
  const std::size_t inputs = x.dims[axis];
  const std::size_t places = count(x.dims) / inputs;
  x.dims[axis] = matrix.size() / inputs;
  if (places > 1 && draft_[x.layer].shape.channels != inputs)
    x.layer = reshaped(x.layer, {inputs, 1, places});
  const Layer layer{.kind = places > 1 ? LayerKind::convolution : LayerKind::dense,
                    .sources = {x.layer},
                    .units = x.dims[axis],
                    .bias = false};
  x.layer = append({.layer = layer, .weights = std::move(matrix), .folds = folds});
  return x;
}

Rows Composer::standardize(const Rows& x, const Dims& axes, double epsilon) {
  if (count(permuted(x.dims, axes)) == count(x.dims) && epsilon > 0) {
    Rows result = settle(x);
    const std::size_t channels = budget_.spend(draft_[x.layer].shape.channels);
    result.layer =
        append({.layer = {.kind = LayerKind::layer_norm, .sources = {result.layer}, .epsilon = epsilon},
                .lines = std::vector<Line>(channels)});
    return result;
  }
  const Rows centred = join(x, map(reduce(x, axes, LayerKind::average_pool), "-x"), LayerKind::add);
  const Rows variance = reduce(map(centred, "x * x"), axes, LayerKind::average_pool);
  return join(centred, map(variance, "1 / sqrt(x + c)", epsilon), LayerKind::multiply);
}

}  // namespace flatnet::onnx
