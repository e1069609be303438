// The part of `LayerBuilder` for tokens: it makes them the steps of a sequence, and adds the layers that
// multiply them with each other.
#include <algorithm>
#include <cmath>

#include "formats/onnx/layer_builder.hpp"

namespace flatnet::onnx {

// Values that are stored feature by feature, as after a convolution, are faster left so, unless attention
// needs a sequence anyway.
Rows LayerBuilder::as_tokens(const Rows& x, const Dims& features) {
  if (x.is_sequence() || is_in_loop() || features != Dims{x.rank() - 1}) return x;
  const Dims stored = x.long_axes(x.order);
  Dims others = stored;
  std::erase(others, features[0]);
  if (others.size() != 1 || (!has_attention_ && stored[0] != others[0])) return x;
  return as_sequence(x, others[0]);
}

// A step that is reshaped would have its values reordered, since a layer stores its channels innermost.
std::optional<Rows> LayerBuilder::take_from_token(Rows x, std::size_t axis, const Dims& indices) {
  if (!has_attention_ || !x.is_sequence() || axis == x.time || layers_[x.layer].shape.pixels() > 1)
    return std::nullopt;
  const Rows step = x.step();
  Constant places{Type::integer, permuted(step.dims, x.order)};
  for (const std::size_t place : in_order(budget_.spend(count(step.dims))))
    places.values.push_back(static_cast<double>(place));
  const auto stored_axis = static_cast<std::size_t>(std::ranges::find(x.order, axis) - x.order.begin());
  places = onnx::take(places, stored_axis, indices, budget_);
  x = materialize(x);
  x.layer = append({{.kind = LayerKind::select,
                     .sources = {x.layer},
                     .places = {places.values.begin(), places.values.end()}}});
  x.dims[axis] = indices.size();
  return x;
}

Rows LayerBuilder::learnt(const Constant& parameter) {
  return reshape(
      product(constant_rows({1}, {1}), 0, parameter.values, {.origin = {.factors = parameter.origin}}),
      parameter.dims);
}

double LayerBuilder::take_factor(Rows& x) const {
  const std::optional<Affine> affine = affine_of(x.formula);
  if (!affine || affine->shift != 0 || !std::isnormal(static_cast<float>(affine->factor))) return 1;
  x.formula = 0;
  return static_cast<double>(affine->factor);
}

Rows LayerBuilder::matmul(Rows a, Rows b) {
  if (a.is_sequence() && a.time == b.time && a.time + 2 < a.rank())
    return matmul(a.step(), b.step()).at_steps_of(a);
  Dims dims = a.dims;
  dims.back() = b.dims.back();
  const std::size_t rows = dims[dims.size() - 2];
  Layer layer{.kind = LayerKind::matmul, .shape = {count(dims) / rows / dims.back(), rows, dims.back()}};
  for (const Rows* each : {&a, &b})
    layer.sources.push_back(materialize(arrange(joined(*each), in_order(dims.size()))).layer);
  return stored_in_order(append({layer}), dims);
}

Rows LayerBuilder::attention(Layer layer, const std::array<Rows, 3>& operands, std::optional<Rows> mask) {
  const Dims scores{operands[0].dims[0], operands[0].dims[1], operands[1].dims[1]};
  layer.groups = scores[0];
  for (const Rows& each : operands) {
    const Rows tokens = materialize(arrange(as_sequence(each, 1), in_order(3)));
    layer.sources.push_back(reshaped(tokens.layer, {each.dims[0] * each.dims[2]}));
  }
  if (mask) {
    // The layer repeats a mask only along its leading axes.
    const bool has_queries = mask->dims[0] > 1 || mask->dims[1] > 1;
    Rows whole = broadcast(*mask, {mask->dims[0], has_queries ? scores[1] : 1, scores[2]});
    if (whole.is_sequence() && count(std::span(whole.dims).first(whole.time)) > 1) whole = joined(whole);
    layer.sources.push_back(materialize(arrange(whole, in_order(3))).layer);
  }
  Rows result{append({std::move(layer)}), {scores[0], scores[1], operands[2].dims[2]}, in_order(3), 0, 1};
  return scores[1] > 1 ? result : at_end(result.step(), false);
}

}  // namespace flatnet::onnx
