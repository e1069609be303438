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

void check_sizes(const Slide& slide) {
  if (slide.taps == 0 || slide.dilation == 0) fail("the window's size and dilation must be at least 1");
  if (std::max({slide.taps, slide.stride, slide.dilation, slide.before, slide.after}) >
      limits::layer_values) {
    fail("the window's size, stride, dilation and padding are limited to {}", limits::layer_values);
  }
}

void share_padding(Slide& slide, std::size_t total, Padding::Mode mode) {
  slide.before = mode == Padding::Mode::same_upper ? total / 2 : total - total / 2;
  slide.after = total - slide.before;
}

void check_groups(std::size_t channels, std::size_t filters, std::size_t groups) {
  if (groups == 0 || channels % groups != 0 || filters % groups != 0)
    fail("{} groups do not divide both {} channels and {} filters", groups, channels, filters);
}

/// Returns the slides of a window's two axes, with their outputs still unknown.
std::pair<Slide, Slide> slides_of(Shape input, const Window& window, Pair default_stride) {
  check_shape(input);
  const auto stride = [](std::size_t given, std::size_t fallback) { return given != 0 ? given : fallback; };
  const Slide down{input.height,           0,
                   window.size.height,     stride(window.stride.height, default_stride.height),
                   window.dilation.height, window.padding.top,
                   window.padding.bottom};
  const Slide across{input.width,           0,
                     window.size.width,     stride(window.stride.width, default_stride.width),
                     window.dilation.width, window.padding.left,
                     window.padding.right};
  check_sizes(down);
  check_sizes(across);
  if (down.taps * across.taps > limits::window_taps)
    fail("the window has {} taps; the limit is {}", down.taps * across.taps, limits::window_taps);
  return {down, across};
}

Slide resolve_transposed(Slide slide, const Window& window, std::size_t output_padding, const char* axis) {
  if (output_padding >= std::max(slide.stride, slide.dilation))
    fail("the output padding, {}, must be less than the stride or the dilation", output_padding);
  std::size_t length = (slide.input - 1) * slide.stride + reach(slide) + output_padding;
  if (window.padding.mode != Padding::Mode::given) {
    length = std::max(length, slide.input * slide.stride);
    share_padding(slide, length - slide.input * slide.stride, window.padding.mode);
  }
  slide.output = length - std::min(length, slide.before + slide.after);
  for (std::size_t start = 0; start < reach(slide); start += slide.dilation) {
    const std::size_t first = ceil_div(slide.before - std::min(slide.before, start), slide.stride);
    if (first < slide.input && first * slide.stride + start < slide.before + slide.output) return slide;
  }
  fail("the padding leaves nothing of the windows along the {}", axis);
}

Slide resolve(Slide slide, const Window& window, const char* axis) {
  if (window.padding.mode != Padding::Mode::given) {
    const std::size_t covered = (ceil_div(slide.input, slide.stride) - 1) * slide.stride + reach(slide);
    share_padding(slide, std::max(covered, slide.input) - slide.input, window.padding.mode);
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
  const auto [down, across] = slides_of(input, window, default_stride);
  const Geometry geometry{input.channels, filters, 1, resolve(down, window, "height"),
                          resolve(across, window, "width")};
  check_shape(geometry.output());
  const Shape padded{input.channels, geometry.down.padded(), geometry.across.padded()};
  if (saturating_product({padded.channels, padded.height, padded.width}) > 2 * limits::layer_values) {
    fail("the padded input, {}, has more than {} values", to_string(padded), 2 * limits::layer_values);
  }
  return geometry;
}

}  // namespace

std::size_t Slide::padded() const { return std::max(before + input, (output - 1) * stride + reach(*this)); }

Slide Slide::part(Range outputs) const {
  const std::size_t skipped = outputs.start * stride;
  const std::size_t skipped_padding = std::min(skipped, before);
  Slide rest = *this;
  rest.output = outputs.count;
  rest.before -= skipped_padding;
  rest.input -= std::min(input, skipped - skipped_padding);
  return rest;
}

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
  check_groups(input.channels, filters, groups);
  Geometry geometry = resolve(input, filters, window, 1);
  geometry.groups = groups;
  return geometry;
}

Geometry transposed_geometry(Shape input, std::size_t filters, const Window& window, std::size_t groups,
                             Pair output_padding) {
  check_groups(input.channels, filters, groups);
  if (window.ceil) fail("a transposed convolution has no ceil mode; output padding adds to its result");
  const auto [down, across] = slides_of(input, window, 1);
  const Geometry g{input.channels, filters, groups,
                   resolve_transposed(down, window, output_padding.height, "height"),
                   resolve_transposed(across, window, output_padding.width, "width")};
  check_shape(g.output());
  // The layer holds each input pixel's window, and then each of the windows' lines.
  const std::size_t channels = groups > 1 ? std::max(filters, g.channels) : filters;
  if (std::max(saturating_product({input.pixels(), g.taps(), channels}),
               saturating_product({down.input, down.taps, g.across.output, filters})) > limits::layer_values)
    fail("its windows have more than {} values in all", limits::layer_values);
  return g;
}

Geometry pool_geometry(Shape input, const Window& window) {
  const Geometry geometry = resolve(input, input.channels, window, window.size);
  if (misses_input(geometry.down) || misses_input(geometry.across))
    fail("a window holds only padding; use less padding or less dilation");
  return geometry;
}

}  // namespace flatnet
