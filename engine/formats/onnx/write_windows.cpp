// Exports convolutions, pools and upsampling. Where ONNX Runtime lacks the form that is needed, they become
// functions that gather each window.
#include <algorithm>
#include <cmath>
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

/// These return the input position that a tap of an output reads, or `slide.input` if it reads none.
std::size_t input_of_tap(const Slide& slide, std::size_t output, std::size_t tap) {
  const std::size_t at = output * slide.stride + tap * slide.dilation;
  return at < slide.before ? slide.input : std::min(at - slide.before, slide.input);
}

std::size_t input_of_transposed_tap(const Slide& slide, std::size_t output, std::size_t tap) {
  if (output + slide.before < tap * slide.dilation) return slide.input;
  const std::size_t start = output + slide.before - tap * slide.dilation;
  return start % slide.stride != 0 ? slide.input : std::min(start / slide.stride, slide.input);
}

/// Returns every window's values, as [row][channel][output row][window row][output column][window column].
Name gather_windows(Writer& w, const Geometry& geometry, Name x, double padding,
                    decltype(input_of_tap)* input_of = input_of_tap) {
  x = w.node("Pad", {x, w.integers({0, 0, 0, 0, 0, 0, 1, 1}), w.number(padding)});
  for (const auto& [slide, axis] : {std::pair{geometry.across, 3U}, std::pair{geometry.down, 2U}}) {
    Constant places{Type::integer, {slide.output, slide.taps}};
    for (std::size_t i = 0, size = count(places.dims); i < size; ++i)
      places.values.push_back(static_cast<double>(input_of(slide, i / slide.taps, i % slide.taps)));
    x = w.node("Gather", {x, w.constant(std::move(places))}, {{"axis", integer(axis)}});
  }
  return x;
}

/// Multiplies gathered windows by the filters in `in[1]`, which start with the filter's axis, and adds any
/// biases.
Name multiply_windows(Writer& w, const Geometry& geometry, const Name& windows, const Names& in) {
  const Shape out = geometry.output();
  const Name columns =
      w.reshape(w.transpose(windows, {0, 1, 3, 5, 2, 4}), {geometry.groups, geometry.fan_in(), out.pixels()});
  const Name filters =
      w.node("Reshape", {in[1], w.integers({geometry.groups, geometry.group_filters(), geometry.fan_in()})});
  const Name sums = w.reshape(w.node("MatMul", {filters, columns}), {out.channels, out.height, out.width});
  return in.size() == 2 ? sums : w.node("Add", {sums, w.reshape(in[2], {1, 1})});
}

/// Returns what must be added to the end of a transposed convolution's windows, after the padding is cut off.
std::size_t output_padding_of(const Slide& slide) {
  return slide.before + slide.output + slide.after - (slide.input - 1) * slide.stride -
         (slide.taps - 1) * slide.dilation - 1;
}

/// Upsamples along axis 2 or 3, as a blend of two gathers.
Name blend_neighbours(Writer& w, const Name& x, std::size_t axis, std::size_t length, std::size_t factor,
                      Interpolation how) {
  Dims lower(length * factor);
  Dims upper = lower;
  std::vector<double> shares(lower.size());
  for (std::size_t i = 0; i < lower.size(); ++i) {
    const double place = upsampled_place(how, length, factor, i);
    lower[i] = static_cast<std::size_t>(place);
    upper[i] = static_cast<std::size_t>(std::ceil(place));
    shares[i] = place - std::floor(place);
  }
  const auto take = [&](const Dims& places) {
    return w.node("Gather", {x, w.integers(places)}, {{"axis", integer(axis)}});
  };
  Name first = take(lower);
  if (lower == upper) return first;
  const Name share = w.reals(axis == 2 ? Dims{shares.size(), 1} : Dims{shares.size()}, shares);
  return w.node("Add", {first, w.node("Mul", {w.node("Sub", {take(upper), first}), share})});
}

}  // namespace

Name write_convolution(Writer& writer, const Geometry& geometry, const Names& operands) {
  Attributes attributes = window_attributes(geometry, false);
  attributes["group"] = integer(geometry.groups);
  if (!writer.is_float64()) return writer.node("Conv", operands, attributes);
  return writer.function("Conv", operands, attributes, [&](Writer& w, const Names& in) {
    return multiply_windows(w, geometry, gather_windows(w, geometry, in[0], 0), in);
  });
}

Name write_transposed_convolution(Writer& writer, const Geometry& geometry, const Names& operands) {
  const Slide& down = geometry.down;
  const Slide& across = geometry.across;
  const Attributes attributes{
      {"kernel_shape", integer_list({down.taps, across.taps})},
      {"strides", integer_list({down.stride, across.stride})},
      {"dilations", integer_list({down.dilation, across.dilation})},
      {"pads", integer_list({down.before, across.before, down.after, across.after})},
      {"output_padding", integer_list({output_padding_of(down), output_padding_of(across)})},
      {"group", integer(geometry.groups)}};
  if (!writer.is_float64()) return writer.node("ConvTranspose", operands, attributes);
  return writer.function("ConvTranspose", operands, attributes, [&](Writer& w, Names in) {
    const Name sides =
        w.integers({geometry.groups, geometry.group_channels(), geometry.group_filters(), geometry.taps()});
    in[1] = w.transpose(w.node("Reshape", {in[1], sides}), {0, 2, 1, 3});
    return multiply_windows(w, geometry, gather_windows(w, geometry, in[0], 0, input_of_transposed_tap), in);
  });
}

Name write_upsampling(Writer& writer, const Layer& layer, Shape input, const Name& x) {
  const Interpolation how = layer.interpolation;
  Attributes attributes{
      {"mode", text(how == Interpolation::nearest ? "nearest" : "linear")},
      {"coordinate_transformation_mode", text(how == Interpolation::nearest    ? "asymmetric"
                                              : how == Interpolation::bilinear ? "half_pixel"
                                                                               : "align_corners")}};
  if (how == Interpolation::nearest) attributes["nearest_mode"] = text("floor");
  const Name scales = writer.constant(list(
      {1, 1, static_cast<double>(layer.factor.height), static_cast<double>(layer.factor.width)}, Type::f32));
  if (!writer.is_float64()) return writer.node("Resize", {x, "", scales}, attributes);
  return writer.function("Resize", {x, "", scales}, attributes, [&](Writer& w, const Names& in) {
    const Name wide = blend_neighbours(w, in[0], 3, input.width, layer.factor.width, how);
    return blend_neighbours(w, wide, 2, input.height, layer.factor.height, how);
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
