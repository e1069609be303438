// Draws dropout's random factors, for either layout of a tile.
#include "core/random.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/dropout.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

// The compiler vectorises the innermost loops, which run along whatever the layout keeps side by side.
template <class T>
void dropout_mask(const StepRows<T>& s) {
  const auto [layer, rate, pixels, channels] = std::get<ir::Mask>(s.step->operation);
  const std::uint32_t threshold = random::dropout_threshold(rate);
  const auto gain = static_cast<T>(1 / (1 - rate));
  const std::uint32_t layer_key = random::mix(s.job->dropout_key, static_cast<std::uint32_t>(layer));
  const auto row_key = [&](std::size_t row) { return random::mix(layer_key, s.job->place(s.first + row)); };
  // A slot is [pixel][channel], but the draws count the units as [channel][pixel].
  const auto factor = [=](std::uint32_t key, std::size_t unit) {
    return random::mix(key, static_cast<std::uint32_t>(unit)) >= threshold ? gain : T{0};
  };
  const std::size_t tile_lanes = s.tile_lanes;
  T* y = s.out[0];
  if (tile_lanes == 0) {
    for (std::size_t row = 0; row < s.rows; ++row) {
      const std::uint32_t key = row_key(row);
      for (std::size_t pixel = 0; pixel < pixels; ++pixel, y += channels) {
        for (std::size_t channel = 0; channel < channels; ++channel)
          y[channel] = factor(key, channel * pixels + pixel);
      }
    }
    return;
  }
  std::array<std::uint32_t, lane_tile_vectors * lanes<T>> keys;
  for (std::size_t row = 0; row < keys.size(); ++row) keys[row] = row_key(std::min(row, s.rows - 1));
  for (std::size_t i = 0; i < pixels * channels; ++i, y += tile_lanes) {
    const std::size_t unit = i % channels * pixels + i / channels;
    for (std::size_t row = 0; row < tile_lanes; ++row) y[row] = factor(keys[row], unit);
  }
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(draw_mask, StepRows, dropout_mask)
