#include "formats/onnx/layer_builder.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

std::size_t place_of(const Dims& axes, std::size_t axis) {
  return static_cast<std::size_t>(std::ranges::find(axes, axis) - axes.begin());
}

/// Returns the storage of `x` as [outer][length][inner] around an axis.
Shape around(const Rows& x, std::size_t axis) {
  const Dims stored = permuted(x.dims, x.order);
  const std::size_t place = place_of(x.order, axis);
  return {count(std::span(stored).first(place)), stored[place], count(std::span(stored).subspan(place + 1))};
}

/// Returns a storage order for `x` that has `axis` outermost, and that at most one rotation reaches.
Dims order_starting_with(const Rows& x, std::size_t axis) {
  Dims order = x.order;
  const auto place = std::ranges::find(order, axis);
  std::rotate(order.begin(), place, x.dims[axis] == 1 ? place + 1 : order.end());
  return order;
}

}  // namespace

Dims Rows::long_axes(const Dims& axes) const {
  Dims result = axes;
  std::erase_if(result, [&](std::size_t axis) { return dims[axis] == 1; });
  return result;
}

bool Rows::has_elements_of(const Rows& other) const {
  return layer == other.layer && dims == other.dims && time == other.time &&
         long_axes(order) == long_axes(other.order);
}

Rows stored_in_order(std::size_t layer, const Dims& dims) { return {layer, dims, in_order(dims.size())}; }

Rows transpose(const Rows& x, const Dims& axes) {
  Rows result = x;
  result.dims = permuted(x.dims, axes);
  for (std::size_t& axis : result.order) axis = place_of(axes, axis);
  if (x.is_sequence()) result.time = place_of(axes, x.time);
  return result;
}

LayerBuilder::LayerBuilder(Shape input, DType precision, Budget& budget, bool has_attention)
    : layers_{{.shape = input.step(), .steps = input.steps}},
      precision_(precision),
      budget_(budget),
      has_attention_(has_attention) {
  check_shape(input);
  graph_.input(0);
}

std::size_t LayerBuilder::append(PendingLayer next) {
  if (layers_.size() > 8 * limits::layers) fail("a network has at most {} layers", limits::layers);
  budget_.spend(next.weights.size() + 4 * next.affines.size() + next.layer.places.size());
  Layer alone = next.layer;
  std::vector<Shape> shapes;
  for (std::size_t& source : alone.sources) {
    shapes.push_back(layers_[source].whole_shape());
    source = shapes.size() - 1;
  }
  try {
    const Shape shape = infer_shape(alone, shapes);
    next.shape = shape.step();
    next.steps = shape.steps;
  } catch (const Error& error) {
    // The layer's number would mean nothing to the reader, who is told the node.
    const std::string_view message = error.what();
    fail("{}", message.substr(message.find(": ") + 2));
  }
  follows_product_.push_back(
      has_matrix(next.layer.kind) ||
      std::ranges::any_of(next.layer.sources, [&](std::size_t source) { return follows_product(source); }));
  layers_.push_back(std::move(next));
  return layers_.size() - 1;
}

Network LayerBuilder::finish(const Rows& output, Origin origin, const FileParameters& parameters) {
  std::size_t last = materialize(arrange(output, in_order(output.rank()))).layer;
  last = give_constants_to_steps(layers_, constant_roots_, last);
  return simplify(std::move(layers_), last, precision_, std::move(origin), parameters);
}

std::size_t LayerBuilder::reshaped(std::size_t layer, Shape shape) {
  if (layers_[layer].shape == shape) return layer;
  Layer next{.kind = LayerKind::reshape, .sources = {layer}};
  next.shape = shape;
  return append({next});
}

std::size_t LayerBuilder::layer_of(const Rows& x, Shape shape) {
  return reshaped(materialize(arrange(joined(x), in_order(x.rank()))).layer, shape);
}

Rows LayerBuilder::arrange(Rows x, const Dims& order) {
  if (x.is_sequence()) return arrange(x.step(), order).at_steps_of(x);
  Dims stored = x.long_axes(x.order);
  const Dims wanted = x.long_axes(order);
  if (stored == wanted) return {x.layer, x.dims, order, x.formula};
  const Dims sizes = permuted(x.dims, stored);
  const std::size_t moved = place_of(stored, wanted[0]);
  std::ranges::rotate(stored, stored.begin() + static_cast<std::ptrdiff_t>(moved));
  if (stored != wanted) return arrange_in_slices(x, order);
  x = materialize(x);
  x.order = order;
  const std::size_t outer = count(std::span(sizes).first(moved));
  if (layers_[x.layer].shape.channels != outer) x.layer = reshaped(x.layer, {outer, 1, count(sizes) / outer});
  x.layer = append({{.kind = LayerKind::rotate, .sources = {x.layer}}});
  return x;
}

// A rotation only moves leading axes to the end. Other orders are put together from slices of fewer axes.
Rows LayerBuilder::arrange_in_slices(const Rows& x, const Dims& order) {
  const std::size_t axis =
      std::ranges::min(x.long_axes(order), {}, [&](std::size_t each) { return x.dims[each]; });
  Rows result{0, x.dims, order};
  std::ranges::rotate(result.order, std::ranges::find(result.order, axis));
  Layer layer{.kind = LayerKind::concat};
  for (std::size_t index = 0; index < x.dims[axis]; ++index) {
    const Rows part = arrange(take(x, axis, {index}), result.order);
    layer.sources.push_back(reshaped(part.layer, {count(part.dims)}));
  }
  result.layer = append({layer});
  return arrange(result, order);
}

Rows LayerBuilder::to_front(const Rows& x, std::size_t axis) {
  return arrange(x, order_starting_with(x, axis));
}

Rows LayerBuilder::reshape(Rows x, const Dims& dims) {
  if (dims == x.dims) return x;
  if (count(dims) != count(x.dims)) fail("a row of {} cannot become {}", dims_text(x.dims), dims_text(dims));
  if (x.is_sequence()) return reshape_sequence(x, dims);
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

Rows LayerBuilder::along(Rows x, std::size_t axis, Layer layer) {
  if (x.is_sequence() && axis != x.time) return along(x.step(), axis, std::move(layer)).at_steps_of(x);
  x = materialize(joined(x));
  const Shape has = layers_[x.layer].shape;
  const Shape wanted = around(x, axis);
  if (wanted.channels == 1) {
    if (wanted.height != has.channels) x.layer = reshaped(x.layer, {wanted.height, 1, wanted.width});
  } else if (wanted == Shape{has.channels * has.height, has.width, 1} && wanted != has) {
    layer.axis = Axis::width;
  } else {
    layer.axis = Axis::height;
    x.layer = reshaped(x.layer, wanted);
  }
  layer.sources = {x.layer};
  x.layer = append({layer});
  x.dims[axis] = side_of(layers_[x.layer].shape, layer.axis);
  return x;
}

Rows LayerBuilder::softmax(Rows x, std::size_t axis, LayerKind kind) {
  return along(std::move(x), axis, {.kind = kind});
}

Rows LayerBuilder::take(const Rows& x, std::size_t axis, const Dims& indices) {
  if (indices.size() == x.dims[axis] && indices == in_order(budget_.spend(indices.size()))) return x;
  if (axis == x.time && indices.size() == 1 && (indices[0] == 0 || indices[0] + 1 == x.dims[axis]))
    return at_end(x.step(), indices[0] == 0);
  if (const auto part = take_from_token(x, axis, indices)) return *part;
  return after_taking(along(x, axis, {.kind = LayerKind::select, .places = indices}), x, axis, indices);
}

Rows LayerBuilder::broadcast(Rows x, const Dims& dims) {
  x = reshape(x, with_rank(x.dims, dims.size()));
  for (const std::size_t axis : Dims(x.order)) {
    if (x.dims[axis] != dims[axis]) x = take(x, axis, Dims(budget_.spend(dims[axis])));
  }
  return x;
}

Rows LayerBuilder::concat(std::vector<Rows> parts, std::size_t axis) {
  if (parts.size() == 1) return parts[0];
  if (const auto sequence = to_steps(parts, axis)) return concat(parts, axis).at_steps_of(*sequence);
  const Rows& longest =
      *std::ranges::max_element(parts, {}, [&](const Rows& part) { return part.dims[axis]; });
  Rows result{0, longest.dims, order_starting_with(longest, axis)};
  result.dims[axis] = 0;
  Layer layer{.kind = LayerKind::concat};
  for (const Rows& part : parts) {
    layer.sources.push_back(materialize(arrange(part, result.order)).layer);
    result.dims[axis] += part.dims[axis];
  }
  const Shape first = layers_[layer.sources[0]].shape;
  const bool alike = std::ranges::all_of(layer.sources, [&](std::size_t source) {
    return layers_[source].shape.height == first.height && layers_[source].shape.width == first.width;
  });
  for (std::size_t& source : layer.sources) {
    if (!alike) source = reshaped(source, {layers_[source].shape.size()});
  }
  result.layer = append({layer});
  return after_joining(result, parts, axis);
}

Rows LayerBuilder::reduce(Rows x, const Dims& axes, Reduce how) {
  if (x.is_sequence() && std::ranges::count(axes, x.time) == 0)
    return reduce(x.step(), axes, how).at_steps_of(x);
  x = joined(x);
  const Dims reduced = x.long_axes(axes);
  Dims kept = x.dims;
  for (const std::size_t axis : reduced) kept[axis] = 1;
  const Dims stored = x.long_axes(x.order);
  const Shape shape = layers_[x.layer].shape;
  const bool global = !reduced.empty() && count(kept) == shape.channels &&
                      std::ranges::is_permutation(reduced, std::span(stored).last(reduced.size()));
  if (global && (how == Reduce::mean || how == Reduce::max)) {
    const LayerKind pool = how == Reduce::mean ? LayerKind::average_pool : LayerKind::max_pool;
    const Window whole{.size = {shape.height, shape.width}};
    return {append({{.kind = pool, .sources = {materialize(x).layer}, .window = whole}}), kept, x.order};
  }
  for (const std::size_t axis : reduced) x = along(x, axis, {.kind = LayerKind::reduce, .reduce = how});
  return x;
}

}  // namespace flatnet::onnx
