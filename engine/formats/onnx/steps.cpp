// The part of `LayerBuilder` that makes sequences and states. A tensor stays a sequence for as long as the
// operations on it take each step by itself, so that the network can be run as a stream.
#include <algorithm>

#include "formats/onnx/layer_builder.hpp"

namespace flatnet::onnx {
namespace {

Dims with_axis_first(Dims order, std::size_t axis) {
  const auto place = std::ranges::find(order, axis);
  std::rotate(order.begin(), place, place + 1);
  return order;
}

}  // namespace

Rows Rows::step() const {
  Rows result = *this;
  if (is_sequence()) result.dims[std::exchange(result.time, none)] = 1;
  return result;
}

Rows Rows::at_steps_of(const Rows& like) const {
  Rows result = *this;
  result.time = like.time;
  if (like.is_sequence()) result.dims[like.time] = like.dims[like.time];
  return result;
}

Rows LayerBuilder::joined(Rows x) {
  if (!x.is_sequence()) return x;
  x = materialize(x);
  if (!joined_.contains(x.layer)) {
    const std::size_t whole = append({{.kind = LayerKind::join_steps, .sources = {x.layer}}});
    joined_[x.layer] = whole;
    shifts_[whole] = {.sequence = x.layer, .known = x.dims[x.time], .length = x.dims[x.time]};
  }
  return {joined_.at(x.layer), x.dims, with_axis_first(x.order, x.time)};
}

Rows LayerBuilder::as_sequence(Rows x, std::size_t axis) {
  if (x.time == axis) return x;
  x = materialize(joined(x));
  const Dims order = with_axis_first(x.order, axis);
  const Dims stored = x.long_axes(x.order);
  const auto place = static_cast<std::size_t>(std::ranges::find(stored, axis) - stored.begin());
  const std::tuple key{x.layer, permuted(x.dims, stored), place};
  if (!sequences_.contains(key)) {
    const std::size_t whole = arrange(x, order).layer;
    const Layer& layer = layers_[whole].layer;
    const bool undoes =
        layer.kind == LayerKind::join_steps && layers_[layer.sources[0]].steps == x.dims[axis];
    sequences_[key] =
        undoes ? layer.sources[0]
               : append({{.kind = LayerKind::split_steps, .sources = {whole}, .steps = x.dims[axis]}});
  }
  return {sequences_.at(key), x.dims, order, 0, axis};
}

Rows LayerBuilder::at_end(Rows step, bool first) {
  step = materialize(step);
  step.layer = append({{.kind = LayerKind::last_step, .sources = {step.layer}, .reverse = first}});
  return step;
}

Rows LayerBuilder::state_from(const Rows& start, std::size_t steps, bool reverse) {
  const Shape shape{count(start.dims)};
  const std::size_t source = layer_of(start, shape);
  return stored_in_order(append({{.kind = LayerKind::state,
                                  .sources = {source},
                                  .shape = shape,
                                  .steps = steps,
                                  .reverse = reverse}}),
                         start.dims);
}

Rows LayerBuilder::zero_state(const Rows& step, const Dims& dims, bool reverse) {
  return stored_in_order(append({{.kind = LayerKind::state,
                                  .sources = {step.layer},
                                  .shape = {count(dims)},
                                  .steps = layers_[step.layer].steps,
                                  .reverse = reverse}}),
                         dims);
}

// A stream's state starts at 0. A delay of the number 1 tells the first step from the others, and the first
// step reads the constant instead of the state. That is exact, even for a start that is large or infinite.
std::pair<Rows, Rows> LayerBuilder::state_from_constant(const Rows& start, const Rows& step, bool reverse) {
  const std::size_t steps = layers_[step.layer].steps;
  if (reverse || steps != layers_[0].steps) {
    const Rows state = state_from(start, steps, reverse);
    return {state, state};
  }
  if (started_ == none) {
    const Rows any_value = take(stored_in_order(0, {layers_[0].shape.size()}), 0, {0});
    started_ = delayed(materialize(filled(any_value, 1)).layer, 1);
  }
  const Rows state = zero_state(step, start.dims, false);
  return {state, combine("a ? b : c", {stored_in_order(started_, {}), state, start})};
}

void LayerBuilder::remember(const Rows& state, const Rows& next) {
  const std::size_t layer = layer_of(next, {count(next.dims)});
  layers_[state.layer].layer.next = layer;
}

// The steps stay apart if some axis has their number, and as many elements before it as the time axis has.
Rows LayerBuilder::reshape_sequence(const Rows& x, const Dims& dims) {
  const std::size_t outer = count(std::span(x.dims).first(x.time));
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] != x.dims[x.time] || count(std::span(dims).first(axis)) != outer) continue;
    const Rows whole{.dims = dims, .time = axis};
    return reshape(x.step(), whole.step().dims).at_steps_of(whole);
  }
  return reshape(joined(x), dims);
}

std::optional<Rows> LayerBuilder::to_steps(std::vector<Rows>& operands, std::size_t across) {
  const auto found = std::ranges::find_if(operands, &Rows::is_sequence);
  if (found == operands.end()) return std::nullopt;
  Rows sequence = *found;
  for (Rows& each : operands) {
    if (has_attention_ && sequence.time != across && !each.is_sequence() && each.dims[sequence.time] > 1)
      each = as_sequence(each, sequence.time);
  }
  const bool are_alike =
      sequence.time != across && std::ranges::all_of(operands, [&](const Rows& each) {
        return each.is_sequence() ? each.time == sequence.time : each.dims[sequence.time] == 1;
      });
  for (Rows& each : operands) each = are_alike ? each.step() : joined(each);
  if (!are_alike) return std::nullopt;
  return sequence;
}

}  // namespace flatnet::onnx
