#include "host/jit/convolution.hpp"

#include <bit>

#include "host/jit/products.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet::host::jit {
namespace {

/// The indexes of a kernel's arguments. The image and the results point at the first image row that it uses.
enum BandArgument : std::uint8_t { band_rows, band_weights, band_image, first_band_result };

/// Limits the bands times the taps across, since each band's code has those taps unrolled.
constexpr std::size_t most_written_taps = 64;

/// Returns into how many spans the pixels are cut, so that threads can share an image that has only one row.
/// The number follows from the layer alone, so every machine runs the same code.
std::size_t spans_of(const Geometry& g) {
  constexpr std::size_t most_spans = 4;
  constexpr std::size_t least_pixels = 12;
  if (g.down.output > 1) return 1;
  const std::size_t worth =
      std::min(g.across.output / least_pixels, product_work(g) / thresholds::image_share_work);
  return std::bit_floor(std::clamp<std::size_t>(worth, 1, most_spans));
}

std::size_t add_band(Module& module, const FusedProduct& fused, const void* packed, Range taps,
                     Range pixels) {
  const Geometry& g = fused.contract.geometry;
  const Slide across = g.across.part(pixels);
  const bool depthwise = g.is_depthwise();
  const std::size_t image_row_size = g.across.input * g.channels;
  Kernel kernel(module.target());
  Address weights = kernel.argument(band_weights);
  weights.padded = true;
  Product product{.rows = pixels.count,
                  .columns = depthwise ? g.filters : g.group_filters(),
                  .depth = g.group_channels(),
                  .left_row_step = g.across.stride * g.channels,
                  .depthwise = depthwise,
                  .across = &across,
                  .taps_down = taps.count,
                  .left_across_step = g.across.dilation * g.channels,
                  .left_down_step = g.down.dilation * image_row_size,
                  .right_step = g.filters,
                  .packed_depth = depthwise ? 0 : g.fan_in(),
                  .first_k = taps.start * g.across.taps * g.group_channels(),
                  .epilogue = &fused.epilogue,
                  .result_row_step = g.filters,
                  .image_rows = {band_rows, g.down.stride * image_row_size, g.across.output * g.filters}};
  const Address first_window =
      kernel.argument(band_image) + pixels.start * product.left_row_step - g.across.before * g.channels;
  Cursors by_group{{first_window, g.group_channels()},
                   {depthwise ? weights + fused.contract.weights : kernel.fixed(packed),
                    g.fan_in() * round_up(g.group_filters(), module.target().lanes)},
                   {fused.bias == none ? Address{} : weights + fused.bias, g.group_filters()}};
  for (std::size_t k = 0; k < fused.epilogue.outputs.size(); ++k)
    by_group.push_back(
        {kernel.argument(first_band_result + k) + pixels.start * g.filters, g.group_filters()});
  kernel.repeat(depthwise ? 1 : g.groups, by_group, [&](const Addresses& at) {
    product.left = at[0];
    product.right = at[1];
    product.bias = at[2];
    product.results.assign(at.begin() + 3, at.end());
    write_product(kernel, product);
  });
  return module.add(kernel);
}

}  // namespace

std::optional<Convolution> Convolution::add_to(Module& module, const FusedProduct& product,
                                               const void* packed) {
  const Geometry& g = product.contract.geometry;
  const std::vector<Range> runs = runs_of(g.down.output, [&](std::size_t y) {
    const Range taps = g.down.taps_on_input(y);
    return std::pair(taps.start, taps.count);
  });
  // Larger strides could give offsets that do not fit an instruction.
  const bool is_plain = std::max({g.across.before, g.across.after, g.across.stride, g.across.dilation,
                                  g.down.stride, g.down.dilation}) <= 32;
  if (!is_plain || runs.size() * g.across.taps > most_written_taps || !math::is_traceable(product.epilogue))
    return std::nullopt;
  Convolution convolution;
  convolution.module_ = &module;
  convolution.geometry_ = &g;
  convolution.spans_ = spans_of(g);
  for (const Range image_rows : runs) {
    for (std::size_t span = 0; span < convolution.spans_; ++span) {
      if (module.is_full()) return std::nullopt;
      const Range pixels = Share{span, convolution.spans_}.of(g.across.output);
      convolution.bands_.push_back(
          {image_rows, add_band(module, product, packed, g.down.taps_on_input(image_rows.start), pixels)});
    }
  }
  return convolution;
}

template <class T>
void Convolution::run(const T* image, std::span<T* const> results, const T* weights, Share share) const {
  const Geometry& g = *geometry_;
  const Range own = spans_ > 1 ? Range{0, 1} : share.of(g.down.output);
  const Range own_bands = spans_ > 1 ? share.of(spans_) : Range{0, bands_.size()};
  std::array<Argument, first_band_result + most_operands> arguments;
  arguments[band_weights].pointer = weights;
  for (const Band& band : std::span(bands_).subspan(own_bands.start, own_bands.count)) {
    const std::size_t first = std::max(own.start, band.image_rows.start);
    const std::size_t end = std::min(own.start + own.count, band.image_rows.start + band.image_rows.count);
    if (first >= end) continue;
    const Range taps = g.down.taps_on_input(first);
    const std::size_t top =
        taps.count == 0 ? 0 : first * g.down.stride + taps.start * g.down.dilation - g.down.before;
    arguments[band_rows].iterations = end - first;
    arguments[band_image].pointer = image + top * g.across.input * g.channels;
    for (std::size_t k = 0; k < results.size(); ++k)
      arguments[first_band_result + k].pointer = results[k] + first * g.across.output * g.filters;
    module_->call(band.entry, arguments.data());
  }
}

template void Convolution::run(const float*, std::span<float* const>, const float*, Share) const;
template void Convolution::run(const double*, std::span<double* const>, const double*, Share) const;

}  // namespace flatnet::host::jit
