// The sizes of a convolution or a pool: how its window slides over the input, and what output that gives.
#pragma once

#include <cstddef>

#include "flatnet/types.hpp"
#include "flatnet/window.hpp"

namespace flatnet {

/// How a window slides along one axis, with the defaults and "same" padding worked out. `taps` is the
/// window's size, and `before` and `after` are the padding.
struct Slide {
  std::size_t input = 1;
  std::size_t output = 1;
  std::size_t taps = 1;
  std::size_t stride = 1;
  std::size_t dilation = 1;
  std::size_t before = 0;
  std::size_t after = 0;

  /// Returns the length that covers the leading padding, the input and every window.
  [[nodiscard]] std::size_t padded() const;
  /// Returns the taps of the window at output `position` that land on the input.
  [[nodiscard]] Range taps_on_input(std::size_t position) const;
  /// Returns how many of that window's taps land on the input or on its padding.
  [[nodiscard]] std::size_t taps_with_padding(std::size_t position) const;
  /// Returns the slide that gives only these outputs. Its input starts at their first window.
  [[nodiscard]] Slide part(Range outputs) const;
};

/// A convolution or a pool. A dense layer is the convolution of one pixel.
struct Geometry {
  std::size_t channels = 0;
  std::size_t filters = 0;
  std::size_t groups = 1;
  Slide down{};
  Slide across{};

  [[nodiscard]] Shape input() const { return {channels, down.input, across.input}; }
  [[nodiscard]] Shape output() const { return {filters, down.output, across.output}; }
  [[nodiscard]] std::size_t taps() const { return down.taps * across.taps; }
  [[nodiscard]] std::size_t group_channels() const { return channels / groups; }
  [[nodiscard]] std::size_t group_filters() const { return filters / groups; }
  /// The rows of the weight matrix, which has a column for each filter.
  [[nodiscard]] std::size_t fan_in() const { return taps() * group_channels(); }
  /// Whether each channel has one filter of its own.
  [[nodiscard]] bool is_depthwise() const { return groups > 1 && channels == groups && filters == groups; }
  /// Whether it is a dense product of each pixel by itself. A dense layer is one too.
  [[nodiscard]] bool is_pointwise() const {
    const auto is_plain = [](const Slide& slide) {
      return slide.taps == 1 && slide.before == 0 && slide.stride == 1 && slide.output == slide.input;
    };
    return is_dense() || (groups == 1 && is_plain(down) && is_plain(across));
  }
  [[nodiscard]] bool is_dense() const { return groups == 1 && down.padded() == 1 && across.padded() == 1; }
};

/// These four throw if the geometry or the shape is impossible or too large.
Geometry convolution_geometry(Shape input, std::size_t filters, const Window& window, std::size_t groups);
/// Here the window slides over the output: input position i has its window at i * stride - before. Only the
/// fields of such a `Slide` have a meaning, and not its functions.
Geometry transposed_geometry(Shape input, std::size_t filters, const Window& window, std::size_t groups,
                             Pair output_padding);
Geometry pool_geometry(Shape input, const Window& window);
void check_shape(Shape shape);

}  // namespace flatnet
