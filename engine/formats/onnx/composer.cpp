#include "formats/onnx/composer.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

std::size_t place_of(const Dims& axes, std::size_t axis) {
  return static_cast<std::size_t>(std::ranges::find(axes, axis) - axes.begin());
}

/// The values stored outside an axis, along it and inside it.
Shape around(const Rows& x, std::size_t axis) {
  const Dims stored = permuted(x.dims, x.order);
  const std::size_t place = place_of(x.order, axis);
  return {count(std::span(stored).first(place)), stored[place], count(std::span(stored).subspan(place + 1))};
}

}  // namespace

Dims Rows::long_axes(const Dims& axes) const {
  Dims result = axes;
  std::erase_if(result, [&](std::size_t axis) { return dims[axis] == 1; });
  return result;
}

bool Rows::has_cells_of(const Rows& other) const {
  return layer == other.layer && dims == other.dims && long_axes(order) == long_axes(other.order);
}

Rows stored_in_order(std::size_t layer, const Dims& dims) { return {layer, dims, in_order(dims.size())}; }

Rows transpose(const Rows& x, const Dims& axes) {
  Rows result = x;
  result.dims = permuted(x.dims, axes);
  for (std::size_t& axis : result.order) axis = place_of(axes, axis);
  return result;
}

Composer::Composer(Shape input, DType precision, Budget& budget)
    : draft_{{.shape = input}}, precision_(precision), budget_(budget) {
  check_shape(input);
  graph_.input(0);
}

std::size_t Composer::append(DraftLayer next) {
  if (draft_.size() > 8 * limits::layers) fail("a network has at most {} layers", limits::layers);
  budget_.spend(next.weights.size() + 4 * next.lines.size());
  Layer alone = next.layer;
  std::vector<Shape> shapes;
  for (std::size_t& source : alone.sources) {
    shapes.push_back(draft_[source].shape);
    source = shapes.size() - 1;
  }
  try {
    next.shape = infer_shape(alone, shapes);
  } catch (const Error& error) {
    // The layer's number would mean nothing to the reader, who is told the node.
    const std::string_view message = error.what();
    fail("{}", message.substr(message.find(": ") + 2));
  }
  draft_.push_back(std::move(next));
  return draft_.size() - 1;
}

bool Composer::depends(std::size_t layer, std::size_t on) const {
  std::vector<bool> needed(draft_.size());
  needed[layer] = true;
  for (; layer > on; --layer) {
    for (const std::size_t source : draft_[layer].layer.sources)
      needed[source] = needed[source] || needed[layer];
  }
  return needed[on];
}

Network Composer::finish(const Rows& output) {
  const std::size_t last = settle(arrange(output, in_order(output.rank()))).layer;
  return onnx::finish(std::move(draft_), last, precision_);
}

std::size_t Composer::reshaped(std::size_t layer, Shape shape) {
  if (draft_[layer].shape == shape) return layer;
  Layer next{.kind = LayerKind::reshape, .sources = {layer}};
  next.shape = shape;
  return append({next});
}

std::size_t Composer::layer_of(const Rows& x, Shape shape) {
  return reshaped(settle(arrange(x, in_order(x.rank()))).layer, shape);
}

Rows Composer::arrange(Rows x, const Dims& order) {
  Dims stored = x.long_axes(x.order);
  const Dims wanted = x.long_axes(order);
  if (stored == wanted) return {x.layer, x.dims, order, x.formula};
  const Dims sizes = permuted(x.dims, stored);
  const std::size_t moved = place_of(stored, wanted[0]);
  std::ranges::rotate(stored, stored.begin() + static_cast<std::ptrdiff_t>(moved));
  if (stored != wanted) return arrange_in_slices(x, order);
  x = settle(x);
  x.order = order;
  const std::size_t outer = count(std::span(sizes).first(moved));
  if (draft_[x.layer].shape.channels != outer) x.layer = reshaped(x.layer, {outer, 1, count(sizes) / outer});
  x.layer = append({{.kind = LayerKind::rotate, .sources = {x.layer}}});
  return x;
}

// A rotation only moves leading axes to the end. Other orders are put together from slices of fewer axes.
Rows Composer::arrange_in_slices(const Rows& x, const Dims& order) {
  const std::size_t axis =
      std::ranges::min(x.long_axes(order), {}, [&](std::size_t each) { return x.dims[each]; });
  Rows result{0, x.dims, order};
  std::ranges::rotate(result.order, std::ranges::find(result.order, axis));
  Layer layer{.kind = LayerKind::concat};
  for (std::size_t index = 0; index < x.dims[axis]; ++index) {
    const Rows part = arrange(slice(x, axis, index, 1, 1), result.order);
    layer.sources.push_back(reshaped(part.layer, {count(part.dims)}));
  }
  result.layer = append({layer});
  return arrange(result, order);
}

Rows Composer::to_front(const Rows& x, std::size_t axis) {
  Dims order = x.order;
  const auto place = std::ranges::find(order, axis);
  std::rotate(order.begin(), place, x.dims[axis] == 1 ? place + 1 : order.end());
  return arrange(x, order);
}

Rows Composer::reshape(Rows x, const Dims& dims) {
  if (dims == x.dims) return x;
  if (count(dims) != count(x.dims)) fail("a row of {} cannot become {}", dims_text(x.dims), dims_text(dims));
  Rows result{x.layer, dims, in_order(dims.size()), x.formula};
  const Dims before = x.long_axes(in_order(x.rank()));
  const Dims after = result.long_axes(result.order);
  if (permuted(x.dims, before) == permuted(dims, after)) {
    const Dims stored = x.long_axes(x.order);
    for (std::size_t i = 0; i < after.size(); ++i)
      result.order[after[i]] = after[place_of(before, stored[i])];
    return result;
  }
  x = arrange(x, in_order(x.rank()));
  return {x.layer, dims, result.order, x.formula};
}

std::pair<std::size_t, Axis> Composer::expose(const Rows& x, std::size_t axis, bool channels_will_do) {
  const std::size_t layer = settle(x).layer;
  const Shape has = draft_[layer].shape;
  const Shape wanted = around(x, axis);
  if (channels_will_do && wanted.channels == 1) {
    const bool fits = wanted.height == has.channels;
    return {fits ? layer : reshaped(layer, {wanted.height, 1, wanted.width}), Axis::channels};
  }
  if (wanted == Shape{has.channels * has.height, has.width, 1} && wanted != has) return {layer, Axis::width};
  return {reshaped(layer, wanted), Axis::height};
}

Rows Composer::softmax(Rows x, std::size_t axis, LayerKind kind) {
  const auto [layer, along] = expose(x, axis, true);
  return {append({{.kind = kind, .sources = {layer}, .axis = along}}), std::move(x.dims), std::move(x.order)};
}

Rows Composer::slide(Rows x, std::size_t axis, LayerKind pool, const Window& down) {
  const auto [layer, along] = expose(x, axis, false);
  const Window across{{1, down.size.height},
                      {1, down.stride.height},
                      {.left = down.padding.top, .right = down.padding.bottom},
                      {1, down.dilation.height}};
  x.layer = append({{.kind = pool, .sources = {layer}, .window = along == Axis::height ? down : across}});
  x.dims[axis] = along == Axis::height ? draft_[x.layer].shape.height : draft_[x.layer].shape.width;
  x.formula = 0;
  return x;
}

// A max pool whose three taps are a whole axis apart: only the middle one is ever off the padding.
Rows Composer::slice(const Rows& x, std::size_t axis, std::size_t start, std::size_t length,
                     std::size_t step) {
  const std::size_t size = x.dims[axis];
  if (length == size) return x;
  Rows result =
      slide(x, axis, LayerKind::max_pool,
            {{3, 1}, {step, 1}, {.top = size - start, .bottom = start + (length - 1) * step + 1}, {size, 1}});
  if (size == count(x.dims)) slices_[result.layer] = {start, step};
  return result;
}

std::vector<Rows> Composer::slices_of(const Rows& x, std::size_t axis, const Dims& indices) {
  if (indices.empty()) fail("it selects no values");
  std::vector<Rows> parts;
  for (std::size_t first = 0, end = 1; first < indices.size(); first = end++) {
    const bool rises = end < indices.size() && indices[end] > indices[first];
    const std::size_t step = rises ? indices[end] - indices[first] : 1;
    while (end < indices.size() && indices[end] == indices[end - 1] + step) ++end;
    // A slice of a whole axis makes no layer, so the limit on those does not bound them.
    budget_.spend(64);
    parts.push_back(slice(x, axis, indices[first], end - first, step));
  }
  return parts;
}

Rows Composer::take(const Rows& x, std::size_t axis, const Dims& indices) {
  return concat(slices_of(x, axis, indices), axis);
}

// A max pool in which every window holds the one value, and otherwise padding.
Rows Composer::broadcast(Rows x, const Dims& dims) {
  x = reshape(x, with_rank(x.dims, dims.size()));
  for (const std::size_t axis : Dims(x.order)) {
    const std::size_t size = dims[axis];
    if (x.dims[axis] != size)
      x = slide(x, axis, LayerKind::max_pool, {{size, 1}, 1, {.top = size - 1, .bottom = size - 1}});
  }
  return x;
}

Rows Composer::concat(const std::vector<Rows>& parts, std::size_t axis) {
  if (parts.size() == 1) return parts[0];
  const Rows& longest =
      *std::ranges::max_element(parts, {}, [&](const Rows& part) { return part.dims[axis]; });
  Rows result = longest;
  const auto place = std::ranges::find(result.order, axis);
  std::rotate(result.order.begin(), place, longest.dims[axis] == 1 ? place + 1 : result.order.end());
  result.dims[axis] = 0;
  result.formula = 0;
  Layer layer{.kind = LayerKind::concat};
  for (const Rows& part : parts) {
    layer.sources.push_back(settle(arrange(part, result.order)).layer);
    result.dims[axis] += part.dims[axis];
  }
  const Shape first = draft_[layer.sources[0]].shape;
  const bool alike = std::ranges::all_of(layer.sources, [&](std::size_t source) {
    return draft_[source].shape.height == first.height && draft_[source].shape.width == first.width;
  });
  for (std::size_t& source : layer.sources) {
    if (!alike) source = reshaped(source, {draft_[source].shape.size()});
  }
  result.layer = scale_before_selecting(append({layer}));
  return result;
}

Rows Composer::reduce(Rows x, const Dims& axes, LayerKind pool) {
  const Dims reduced = x.long_axes(axes);
  Dims kept = x.dims;
  for (const std::size_t axis : reduced) kept[axis] = 1;
  const Dims stored = x.long_axes(x.order);
  const Shape shape = draft_[x.layer].shape;
  const bool global = !reduced.empty() && count(kept) == shape.channels &&
                      std::ranges::is_permutation(reduced, std::span(stored).last(reduced.size()));
  if (global) {
    const Window whole{.size = {shape.height, shape.width}};
    return {append({{.kind = pool, .sources = {settle(x).layer}, .window = whole}}), kept, x.order};
  }
  for (const std::size_t axis : reduced) x = slide(x, axis, pool, {{x.dims[axis], 1}, 1});
  return x;
}

}  // namespace flatnet::onnx
