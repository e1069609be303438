#include "ir/geometry.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"

namespace flatnet {
namespace {

std::size_t reach(const Slide& slide) { return (slide.taps - 1) * slide.dilation + 1; }

/// How many taps of a window that starts at `start` lie before `end`.
std::size_t taps_before(const Slide& slide, std::size_t start, std::size_t end) {
  return end <= start ? 0 : std::min(slide.taps, ceil_div(end - start, slide.dilation));
}

Slide resolve(Slide slide, const Window& window, const char* axis) {
  if (slide.taps == 0 || slide.dilation == 0) fail("the window's size and dilation must be at least 1");
  if (std::max({slide.taps, slide.stride, slide.dilation, slide.before, slide.after}) >
      limits::layer_values) {
    fail("the window's size, stride, dilation and padding are limited to {}", limits::layer_values);
  }
  if (window.padding.mode != Padding::Mode::given) {
    const std::size_t covered = (ceil_div(slide.input, slide.stride) - 1) * slide.stride + reach(slide);
    const std::size_t total = std::max(covered, slide.input) - slide.input;
    slide.before = window.padding.mode == Padding::Mode::same_upper ? total / 2 : total - total / 2;
    slide.after = total - slide.before;
  }
  const std::size_t length = slide.before + slide.input + slide.after;
  const std::size_t overhang = window.ceil ? slide.stride - 1 : 0;
  if (reach(slide) > length + overhang) {
    fail("the window spans {} but the padded input's {} is only {}", reach(slide), axis, length);
  }
  slide.output = (length + overhang - reach(slide)) / slide.stride + 1;
  const std::size_t last_start = (slide.output - 1) * slide.stride;
  if (last_start + reach(slide) > length && last_start >= slide.before + slide.input) --slide.output;
  return slide;
}

/// Whether any window holds only padding. Apart from the first and the last window, that can only happen to a
/// window that starts before the input and, by its dilation, steps over all of it.
bool misses_input(const Slide& slide) {
  const auto misses = [&](std::size_t position) { return slide.taps_on_input(position).count == 0; };
  const std::size_t suspects = slide.dilation > slide.input ? ceil_div(slide.before, slide.stride) : 0;
  for (std::size_t position = 1; position < std::min(suspects, slide.output); ++position) {
    if (misses(position)) return true;
  }
  return misses(0) || misses(slide.output - 1);
}

Geometry resolve(Shape input, std::size_t filters, const Window& window, Pair default_stride) {
  check_shape(input);
  const auto stride = [](std::size_t given, std::size_t fallback) { return given != 0 ? given : fallback; };
  const Geometry geometry{
      .channels = input.channels,
      .filters = filters,
      .down =
          resolve({input.height, 0, window.size.height, stride(window.stride.height, default_stride.height),
                   window.dilation.height, window.padding.top, window.padding.bottom},
                  window, "height"),
      .across = resolve({input.width, 0, window.size.width, stride(window.stride.width, default_stride.width),
                         window.dilation.width, window.padding.left, window.padding.right},
                        window, "width")};
  if (geometry.taps() > limits::window_taps) {
    fail("the window has {} taps; the limit is {}", geometry.taps(), limits::window_taps);
  }
  check_shape(geometry.output());
  const Shape padded{input.channels, geometry.down.padded(), geometry.across.padded()};
  if (saturating_product({padded.channels, padded.height, padded.width}) > 2 * limits::layer_values) {
    fail("the padded input, {}, has more than {} values", to_string(padded), 2 * limits::layer_values);
  }
  return geometry;
}

}  // namespace

std::size_t Slide::padded() const { return std::max(before + input, (output - 1) * stride + reach(*this)); }

Range Slide::taps_on_input(std::size_t position) const {
  const std::size_t first = taps_before(*this, position * stride, before);
  return {first, taps_before(*this, position * stride, before + input) - first};
}

std::size_t Slide::taps_with_padding(std::size_t position) const {
  return taps_before(*this, position * stride, before + input + after);
}

void check_shape(Shape shape) {
  const std::size_t size =
      saturating_product({shape.channels, shape.height, shape.width, std::max<std::size_t>(1, shape.steps)});
  if (size == 0) fail("the shape {} has no values", to_string(shape));
  if (size > limits::layer_values)
    fail("the shape {} has more than {} values", to_string(shape), limits::layer_values);
}

Geometry convolution_geometry(Shape input, std::size_t filters, const Window& window, std::size_t groups) {
  if (groups == 0 || input.channels % groups != 0 || filters % groups != 0) {
    fail("{} groups do not divide both {} channels and {} filters", groups, input.channels, filters);
  }
  Geometry geometry = resolve(input, filters, window, 1);
  geometry.groups = groups;
  return geometry;
}

Geometry pool_geometry(Shape input, const Window& window) {
  const Geometry geometry = resolve(input, input.channels, window, window.size);
  if (misses_input(geometry.down) || misses_input(geometry.across))
    fail("a window holds only padding; use less padding or less dilation");
  return geometry;
}

}  // namespace flatnet
