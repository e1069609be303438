// The gradient of a product's weights for each row by itself, as the Jacobian by the weights needs it.
#include "core/fail.hpp"
#include "ir/derivatives.hpp"

namespace flatnet::ir {
namespace {

/// Returns a gather of each output pixel's window (im2col), as [pixel][tap][channel of the group][group]. A
/// tap on the padding has no source, and so gives 0.
Gather windows_of(const Geometry& g) {
  Gather gather{{1, g.input().size(), 1}, {0}, {}};
  const auto place = [](const Slide& slide, std::size_t output, std::size_t tap) {
    return output * slide.stride + tap * slide.dilation - slide.before;
  };
  for (std::size_t pixel = 0; pixel < g.output().pixels(); ++pixel) {
    for (std::size_t tap = 0; tap < g.taps(); ++tap) {
      // A position before the input wraps round to a huge number, and so fails the test below.
      const std::size_t y = place(g.down, pixel / g.across.output, tap / g.across.taps);
      const std::size_t x = place(g.across, pixel % g.across.output, tap % g.across.taps);
      for (std::size_t k = 0; k < g.channels; ++k) {
        const std::size_t channel = k % g.groups * g.group_channels() + k / g.groups;
        if (y < g.down.input && x < g.across.input)
          gather.sources.push_back(
              static_cast<std::uint32_t>((y * g.across.input + x) * g.channels + channel));
        gather.starts.push_back(static_cast<std::uint32_t>(gather.sources.size()));
      }
    }
  }
  return gather;
}

}  // namespace

Value row_gradient(Graph& graph, const Geometry& geometry, Value x, Value delta) {
  constexpr std::size_t most_products = std::size_t{1} << 22;
  const std::size_t pixels = geometry.output().pixels();
  const std::size_t weights = geometry.fan_in() * geometry.filters;
  if (saturating_product({pixels, weights}) > most_products)
    fail<ResourceError>("a layer of {} weights on {} pixels is too large for a derivative by each weight",
                        weights, pixels);
  const std::size_t elements = pixels * geometry.fan_in() * geometry.groups;
  const Value windows = geometry.is_dense() ? x : graph.add(windows_of(geometry), {x}, elements);
  const Value inputs = graph.broadcast(windows, {elements, geometry.group_filters(), 1});
  const Value deltas = graph.broadcast(delta, {pixels, geometry.fan_in(), geometry.filters});
  return graph.sum(graph.map("a * b", {{"a", inputs}, {"b", deltas}}), {1, pixels, weights});
}

}  // namespace flatnet::ir
