// Exports convolutions and pools. Where ONNX Runtime lacks the form that is needed, they become functions
// that gather each window.
#include <algorithm>
#include <limits>

#include "formats/onnx/writer.hpp"

namespace flatnet::onnx {
namespace {

/// Returns the padding after the input that gives the same windows without a ceil mode.
std::size_t trailing(const Slide& slide) {
  const std::size_t needed = slide.padded() - slide.before - slide.input;
  const std::size_t reach = (slide.taps - 1) * slide.dilation + 1;
  return needed > slide.after ||
                 slide.output * slide.stride + reach <= slide.before + slide.input + slide.after
             ? needed
             : slide.after;
}

Attributes window_attributes(const Geometry& geometry, bool ceil) {
  const Slide& down = geometry.down;
  const Slide& across = geometry.across;
  Attributes attributes{{"kernel_shape", integer_list({down.taps, across.taps})},
                        {"strides", integer_list({down.stride, across.stride})},
                        {"pads", integer_list({down.before, across.before, ceil ? down.after : trailing(down),
                                               ceil ? across.after : trailing(across)})}};
  if (down.dilation * across.dilation > 1)
    attributes["dilations"] = integer_list({down.dilation, across.dilation});
  if (ceil) attributes["ceil_mode"] = integer(1);
  return attributes;
}

/// Whether all the padding is smaller than the window. ONNX Runtime refuses a pool with more.
bool has_modest_padding(const Geometry& geometry) {
  return std::ranges::all_of(std::array{geometry.down, geometry.across}, [](const Slide& slide) {
    return std::max(slide.before, trailing(slide)) < slide.taps;
  });
}

/// Returns every window's values, as [row][channel][output row][window row][output column][window column].
Name gather_windows(Writer& w, const Geometry& geometry, Name x, double padding) {
  x = w.node("Pad", {x, w.integers({0, 0, 0, 0, 0, 0, 1, 1}), w.number(padding)});
  for (const auto& [slide, axis] : {std::pair{geometry.across, 3U}, std::pair{geometry.down, 2U}}) {
    Constant places{Type::integer, {slide.output, slide.taps}};
    for (std::size_t i = 0, size = count(places.dims); i < size; ++i) {
      const std::size_t at = i / slide.taps * slide.stride + i % slide.taps * slide.dilation;
      places.values.push_back(
          static_cast<double>(at < slide.before ? slide.input : std::min(at - slide.before, slide.input)));
    }
    x = w.node("Gather", {x, w.constant(std::move(places))}, {{"axis", integer(axis)}});
  }
  return x;
}

}  // namespace

Name write_convolution(Writer& writer, const Geometry& geometry, const Names& operands) {
  Attributes attributes = window_attributes(geometry, false);
  attributes["group"] = integer(geometry.groups);
  if (!writer.is_float64()) return writer.node("Conv", operands, attributes);
  return writer.function("Conv", operands, attributes, [&](Writer& w, const Names& in) {
    const Shape out = geometry.output();
    const Name windows = w.transpose(gather_windows(w, geometry, in[0], 0), {0, 1, 3, 5, 2, 4});
    const Name columns = w.reshape(windows, {geometry.groups, geometry.fan_in(), out.pixels()});
    const Name filters = w.node(
        "Reshape", {in[1], w.integers({geometry.groups, geometry.group_filters(), geometry.fan_in()})});
    const Name sums = w.reshape(w.node("MatMul", {filters, columns}), {out.channels, out.height, out.width});
    return in.size() == 2 ? sums : w.node("Add", {sums, w.reshape(in[2], {1, 1})});
  });
}

Name write_max_pool(Writer& writer, const Geometry& geometry, const Name& x) {
  const Attributes attributes = window_attributes(geometry, false);
  if (has_modest_padding(geometry)) return writer.node("MaxPool", {x}, attributes);
  return writer.function("MaxPool", {x}, attributes, [&](Writer& w, const Names& in) {
    const Name windows = gather_windows(w, geometry, in[0], -std::numeric_limits<double>::infinity());
    return w.node("ReduceMax", {windows}, {{"axes", integer_list({3, 5})}, {"keepdims", integer(0)}});
  });
}

Name write_average_pool(Writer& writer, const Geometry& geometry, bool count_padding, const Name& x) {
  const Slide& down = geometry.down;
  const Slide& across = geometry.across;
  // In ceil mode a window may hang over the padding. That part is not counted, so it cannot be written as
  // more padding.
  const bool overhangs = count_padding && (trailing(down) > down.after || trailing(across) > across.after);
  Attributes attributes = window_attributes(geometry, overhangs);
  attributes["count_include_pad"] = integer(count_padding ? 1 : 0);
  if (!writer.is_float64() && !overhangs && !attributes.contains("dilations") && has_modest_padding(geometry))
    return writer.node("AveragePool", {x}, attributes);
  return writer.function("AveragePool", {x}, attributes, [&](Writer& w, const Names& in) {
    const auto taps = [&](const Slide& slide, std::size_t at) {
      return static_cast<double>(count_padding ? slide.taps_with_padding(at) : slide.taps_on_input(at).count);
    };
    std::vector<double> divisors(down.output * across.output);
    for (std::size_t i = 0; i < divisors.size(); ++i)
      divisors[i] = taps(down, i / across.output) * taps(across, i % across.output);
    const Name windows = gather_windows(w, geometry, in[0], 0);
    const Name sums = w.node("ReduceSum", {windows, w.integers({3, 5})}, {{"keepdims", integer(0)}});
    return w.node("Div", {sums, w.reals({down.output, across.output}, std::move(divisors))});
  });
}

}  // namespace flatnet::onnx
