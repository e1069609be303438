// The steps without a window or a product whose kernel depends on the layout, for slots that are stored row
// by row.
#include "core/random.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/units_in_lanes.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

template <class T>
void channel_sums(const StepRows<T>& s) {
  // Summing in blocks keeps the rounding error small.
  constexpr std::size_t block = 256;
  const auto [start, channels] = std::get<ir::Accumulate>(s.step->operation).weights;
  const std::size_t pixels = s.rows * s.step->in[0].width / channels;
  const T* const x = s.in[0];
  T* const gradient = s.gradient + start;
  for (std::size_t first = 0; first < pixels; first += block) {
    const std::size_t end = std::min(pixels, first + block);
    for (std::size_t channel = 0; channel < channels; channel += lanes<T>) {
      const std::size_t left = channels - channel;
      Vector<T> even = splat(T{0});
      Vector<T> odd = even;
      for (std::size_t pixel = first; pixel < end; pixel += 2) {
        even = hn::Add(even, load(x + pixel * channels + channel, left));
        if (pixel + 1 < end) odd = hn::Add(odd, load(x + (pixel + 1) * channels + channel, left));
      }
      store(hn::Add(load(gradient + channel, left), hn::Add(even, odd)), gradient + channel, left);
    }
  }
}

// Plain loops, which the compiler vectorises for each instruction set.
template <class T>
void dropout_mask(const StepRows<T>& s) {
  const auto [layer, rate, pixels, channels] = std::get<ir::Mask>(s.step->operation);
  const std::uint32_t threshold = random::dropout_threshold(rate);
  const auto gain = static_cast<T>(1 / (1 - rate));
  const std::uint32_t layer_key = random::mix(s.job->dropout_key, static_cast<std::uint32_t>(layer));
  T* y = s.out[0];
  for (std::size_t row = 0; row < s.rows; ++row) {
    const std::uint32_t key = random::mix(layer_key, s.job->place(s.first + row));
    for (std::size_t pixel = 0; pixel < pixels; ++pixel, y += channels) {
      for (std::size_t channel = 0; channel < channels; ++channel)
        y[channel] =
            random::mix(key, static_cast<std::uint32_t>(channel * pixels + pixel)) >= threshold ? gain : T{0};
    }
  }
}

}  // namespace

void units_accumulate(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { channel_sums(*arguments); });
}

void units_draw_mask(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { dropout_mask(*arguments); });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(units_accumulate);
HWY_EXPORT(units_draw_mask);

void units_in_lanes::accumulate(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(units_accumulate)(rows); }
void units_in_lanes::draw_mask(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(units_draw_mask)(rows); }

}  // namespace flatnet::host
#endif
