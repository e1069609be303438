// The layers that enlarge an image: the transposed convolution, and upsampling. Both work along the width
// first, while the image is still low, and then move whole image rows.
#include <cmath>

#include "core/fail.hpp"
#include "layers/layer_type.hpp"

namespace flatnet {

double upsampled_place(Interpolation how, std::size_t length, std::size_t factor, std::size_t output) {
  const auto last = static_cast<double>(length - 1);
  const auto position = static_cast<double>(output);
  const auto times = static_cast<double>(factor);
  switch (how) {
    case Interpolation::nearest: return std::floor(position / times);
    case Interpolation::bilinear: return std::clamp((position + 0.5) / times - 0.5, 0.0, last);
    case Interpolation::aligned_bilinear:
      return length == 1 ? 0 : position * last / static_cast<double>(length * factor - 1);
  }
  fail("there is no interpolation with the number {}", static_cast<int>(how));
}

namespace layer_types {
namespace {

/// Adds up the windows that overlap along one axis. The operand is [outer][input position][line][tap][inner],
/// and the result is [outer][line][output position][inner].
ir::Value overlap_add(ir::Graph& graph, ir::Value windows, std::size_t outer, const Slide& slide,
                      std::size_t lines) {
  // Windows that tile the result are already in their places.
  if (lines == 1 && slide.before == 0 && slide.output == slide.input * slide.taps &&
      (slide.taps == 1 || slide.dilation == 1) && (slide.input == 1 || slide.stride == slide.taps))
    return windows;
  const std::size_t length = slide.input * lines * slide.taps;
  const std::size_t inner = graph.width(windows) / outer / length;
  // Listing the place of each tap gives the transposed gather, which is the one that cuts windows out.
  ir::Gather cutting{{outer, lines * slide.output, inner}, {0}, {}};
  for (std::size_t k = 0; k < length; ++k) {
    // A place in the leading padding wraps round to a huge number.
    const std::size_t place =
        k / slide.taps / lines * slide.stride + k % slide.taps * slide.dilation - slide.before;
    if (place < slide.output)
      cutting.sources.push_back(static_cast<std::uint32_t>(k / slide.taps % lines * slide.output + place));
    cutting.starts.push_back(static_cast<std::uint32_t>(cutting.sources.size()));
  }
  return graph.add(cutting.transposed(), {windows}, cutting.from.size());
}

// A 1x1 convolution gives each input pixel its whole window, as [tap][filter]. That multiplies no zeros
// between the strides, and has the fastest kernels of every back end.
Layouts transposed_graph(LayerContext& own) {
  const Geometry g = geometry_of(own.layer, own.source_shape());
  const std::size_t pixels = g.input().pixels();
  // A group's filters must lie side by side, so each tap of each group becomes a group of its own.
  const std::size_t copies = g.groups > 1 ? g.taps() : 1;
  const ir::Contract product{ir::Contract::Role::forward,
                             convolution_geometry({copies * g.channels, g.down.input, g.across.input},
                                                  g.taps() * g.filters, {}, copies * g.groups),
                             own.weights_start(), own.trainable};
  const ir::Value x = own.graph.broadcast(own.interleaved(), {pixels, copies, g.channels});
  const ir::Value windows = own.graph.add(product, {x}, pixels * g.taps() * g.filters);
  const ir::Value lines = overlap_add(own.graph, windows, g.down.input, g.across, g.down.taps);
  return with_bias(own, overlap_add(own.graph, lines, 1, g.down, 1), product.weight_range().count);
}

Shape upsampled_shape(const Layer& layer, std::span<const Shape> sources) {
  if (layer.factor.height == 0 || layer.factor.width == 0) fail("its factors must be at least 1");
  upsampled_place(layer.interpolation, 1, 1, 0);
  return {sources[0].channels, saturating_product({sources[0].height, layer.factor.height}),
          saturating_product({sources[0].width, layer.factor.width})};
}

ir::Value upsample_along(ir::Graph& graph, ir::Value x, ir::AxisView axis, std::size_t factor,
                         Interpolation how) {
  if (how == Interpolation::nearest || axis.length == 1 || factor == 1)
    return graph.broadcast(x, {axis.outer * axis.length, factor, axis.inner});
  ir::Gather blend{axis, {0}, {}};
  for (std::size_t output = 0; output < axis.length * factor; ++output) {
    const double place = upsampled_place(how, axis.length, factor, output);
    const auto first = static_cast<std::uint32_t>(place);
    const double share = place - first;
    blend.sources.push_back(first);
    blend.factors.push_back(1 - share);
    if (share > 0) {
      blend.sources.push_back(first + 1);
      blend.factors.push_back(share);
    }
    blend.starts.push_back(static_cast<std::uint32_t>(blend.sources.size()));
  }
  return graph.add(std::move(blend), {x}, axis.size() * factor);
}

Layouts upsample_graph(LayerContext& own) {
  const Layer& layer = own.layer;
  Shape shape = own.source_shape();
  const ir::Value wide = upsample_along(own.graph, own.interleaved(), view_along(shape, Axis::width),
                                        layer.factor.width, layer.interpolation);
  shape.width = own.shape.width;
  return {.interleaved = upsample_along(own.graph, wide, view_along(shape, Axis::height), layer.factor.height,
                                        layer.interpolation)};
}

}  // namespace

LayerType transposed_convolution() {
  return matrix_type("transposed_convolution",
                     {Attribute::units, Attribute::activation, Attribute::window, Attribute::groups,
                      Attribute::output_padding},
                     transposed_graph);
}

LayerType upsample() {
  return {.name = "upsample",
          .attributes = {Attribute::upsampling},
          .effect = Effect::pools,
          .shape = upsampled_shape,
          .graph = upsample_graph};
}

}  // namespace layer_types
}  // namespace flatnet
