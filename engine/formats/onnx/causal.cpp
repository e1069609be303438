// The part of `LayerBuilder` that finds delays and causal convolutions. A file spells them with padding and
// slices across the steps, which are first imported as they stand, on the joined steps. When a result turns
// out to have the window's length, and to look only back, a sequence takes its place, so that it can stream.
// The layers on the joined steps are then dropped, unless something else reads them.
#include <algorithm>

#include "core/limits.hpp"
#include "formats/onnx/layer_builder.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

/// Each tap of a causal convolution is a layer. Past this many, a convolution stays one layer on the window.
constexpr std::size_t most_delays = limits::layers / 2;

/// Returns how many blocks of the stored values each hold the whole of an axis.
std::size_t stored_outside(const Rows& x, std::size_t axis) {
  return count(permuted(x.dims, Dims(x.order.begin(), std::ranges::find(x.order, axis))));
}

/// Returns the sequence that a view of joined steps stands for, given the layer that holds each step.
Rows viewed_by_steps(Rows x, std::size_t axis, std::size_t layer, std::size_t steps) {
  x.layer = layer;
  x.dims[x.time = axis] = steps;
  return x;
}

bool are_consecutive(const Dims& places) {
  const auto jumps = [](std::size_t place, std::size_t next) { return next != place + 1; };
  return !places.empty() && std::ranges::adjacent_find(places, jumps) == places.end();
}

}  // namespace

std::optional<LayerBuilder::Shift> LayerBuilder::shift_of(const Rows& x, std::size_t axis) {
  if (is_in_loop()) return std::nullopt;
  if (x.is_sequence()) {
    if (axis != x.time) return std::nullopt;
    return shift_of(joined(x), axis);
  }
  const auto found = shifts_.find(x.layer);
  if (found == shifts_.end() || x.dims[axis] != found->second.length || stored_outside(x, axis) != 1)
    return std::nullopt;
  return found->second;
}

bool LayerBuilder::is_zero(const Rows& x) {
  const expr::Id zero = graph_.constant(0);
  if (x.formula != 0) return x.formula == zero;
  std::size_t layer = x.layer;
  const auto only_copies = [](LayerKind kind) {
    return kind == LayerKind::select || flatnet::type_of(kind).effect == Effect::moves;
  };
  while (layer != 0 && only_copies(layers_[layer].layer.kind)) layer = layers_[layer].layer.sources[0];
  if (layer == 0) return false;
  const auto found = materialized_.find({layers_[layer].layer.sources[0], zero});
  return found != materialized_.end() && found->second == layer;
}

std::size_t LayerBuilder::delayed(std::size_t layer, std::size_t steps) {
  if (steps == 0) return layer;
  if (!delays_.contains({layer, steps})) {
    const std::size_t delay = append({{.kind = LayerKind::delay, .sources = {layer}, .steps = steps}});
    delays_[{layer, steps}] = delay;
  }
  return delays_.at({layer, steps});
}

Rows LayerBuilder::as_delay_if_whole(const Rows& x, std::size_t axis, Shift shift) {
  const std::size_t steps = layers_[shift.sequence].steps;
  shift.length = x.dims[axis];
  if (shift.length == steps && shift.known >= steps)
    return viewed_by_steps(x, axis, delayed(shift.sequence, shift.zeros), steps);
  shifts_[x.layer] = shift;
  return x;
}

Rows LayerBuilder::after_taking(const Rows& result, const Rows& x, std::size_t axis, const Dims& indices) {
  if (is_in_loop() || !are_consecutive(indices)) return result;
  const std::size_t first = indices[0];
  if (const std::optional<Rows> causal = causal_part(x, axis, {first, indices.size()})) return *causal;
  const std::optional<Shift> shift = shift_of(x, axis);
  if (!shift || first > shift->zeros || first >= shift->known) return result;
  const Shift taken{shift->sequence, shift->zeros - first, std::min(shift->known - first, indices.size())};
  if (x.is_sequence() || x.formula == 0) return as_delay_if_whole(result, axis, taken);
  // The formula applies to the zeros too, so it must come after the delay.
  const std::size_t steps = layers_[taken.sequence].steps;
  if (indices.size() != steps || taken.known < steps) return result;
  return viewed_by_steps(x, axis, delayed(taken.sequence, taken.zeros), steps);
}

Rows LayerBuilder::after_joining(const Rows& result, const std::vector<Rows>& parts, std::size_t axis) {
  std::size_t zeros = 0;
  for (const Rows& part : parts) {
    if (is_zero(part)) {
      zeros += part.dims[axis];
      continue;
    }
    const std::optional<Shift> shift = part.formula == 0 ? shift_of(part, axis) : std::nullopt;
    if (!shift || part.long_axes(part.order) != part.long_axes(result.order)) break;
    return as_delay_if_whole(result, axis, {shift->sequence, shift->zeros + zeros, shift->known + zeros});
  }
  return result;
}

Rows LayerBuilder::after_convolving(const Rows& result, const Rows& x) {
  if (layers_[result.layer].layer.kind != LayerKind::convolution) return result;
  for (std::size_t axis = 2; axis < x.rank(); ++axis) {
    const std::optional<Shift> shift = x.is_sequence() || x.formula == 0 ? shift_of(x, axis) : std::nullopt;
    if (!shift) continue;
    const std::size_t steps = layers_[shift->sequence].steps;
    if (shift->known < shift->zeros + steps) continue;
    convolutions_[result.layer] = {viewed_by_steps(joined(x), axis, shift->sequence, steps), shift->zeros,
                                   result.dims};
    if (result.dims[axis] == steps) return causal_part(result, axis, {0, steps}).value_or(result);
  }
  return result;
}

std::optional<Rows> LayerBuilder::causal_part(const Rows& x, std::size_t axis, Range places) {
  // A normalisation or an activation may come between a convolution and the slice that cuts off its end.
  Dims between;
  std::size_t layer = x.layer;
  for (; layers_[layer].layer.kind == LayerKind::activation ||
         layers_[layer].layer.kind == LayerKind::scale_shift;
       layer = layers_[layer].layer.sources[0])
    between.push_back(layer);
  const auto found = convolutions_.find(layer);
  if (found == convolutions_.end()) return std::nullopt;
  const auto& [input, zeros, dims] = found->second;
  if (places.count != input.dims[input.time] || x.dims[axis] != dims[input.time] ||
      stored_outside(x, axis) != count(std::span(dims).first(input.time)))
    return std::nullopt;
  const std::optional<std::size_t> causal = causal_convolution(layer, input, zeros, places.start);
  if (!causal) return std::nullopt;
  std::size_t last = *causal;
  for (; !between.empty(); between.pop_back()) last = append(copy_for_steps(between.back(), last));
  return viewed_by_steps(x, axis, last, places.count);
}

// If the layer that is copied is still needed, the two must count as unlike uses of their weights.
PendingLayer LayerBuilder::copy_for_steps(std::size_t layer, std::size_t source) const {
  PendingLayer copy = layers_[layer];
  copy.layer.sources = {source};
  for (ParameterUse& use : copy.uses) use.place = none - layers_.size() * limits::weights - use.place;
  return copy;
}

// The taps lie side by side with the oldest first, which is the order of the rows of a convolution's matrix.
// So the weights, and the way back to the file's tensors, stay as they are.
std::optional<std::size_t> LayerBuilder::causal_convolution(std::size_t layer, const Rows& input,
                                                            std::size_t zeros, std::size_t first) {
  const bool is_across = input.time + 1 == input.rank();
  const Geometry geometry = geometry_of(layers_[layer].layer, layers_[layers_[layer].layer.sources[0]].shape);
  const Slide& time = is_across ? geometry.across : geometry.down;
  const Slide& other = is_across ? geometry.down : geometry.across;
  const std::size_t reach = first + (time.taps - 1) * time.dilation;
  if (time.stride != 1 || reach > zeros + time.before || delays_.size() + time.taps > most_delays)
    return std::nullopt;
  std::vector<Rows> taps(time.taps, input.step());
  std::size_t tap = input.layer;
  for (std::size_t i = 0; i < time.taps; ++i) {
    tap = delayed(tap, i == 0 ? zeros + time.before - reach : time.dilation);
    taps[time.taps - 1 - i].layer = tap;
  }
  const Rows all = concat(taps, input.time);
  if (geometry.groups == 1 && other.padded() == 1) {
    PendingLayer dense = copy_for_steps(layer, all.layer);
    dense.layer.kind = LayerKind::dense;
    dense.layer.window = {};
    return append(std::move(dense));
  }
  Geometry step = geometry;
  (is_across ? step.across : step.down) = {.input = time.taps, .taps = time.taps};
  PendingLayer convolution = copy_for_steps(layer, layer_of(all, step.input()));
  convolution.layer.window = {{step.down.taps, step.across.taps},
                              {step.down.stride, step.across.stride},
                              {step.down.before, step.across.before, step.down.after, step.across.after},
                              {step.down.dilation, step.across.dilation}};
  return append(std::move(convolution));
}

}  // namespace flatnet::onnx
