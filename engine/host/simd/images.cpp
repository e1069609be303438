// Pools and depthwise convolutions. An image is stored pixel by pixel, and a vector holds neighbouring
// channels.
#include <limits>
#include <utility>

#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/images.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

using Role = ir::Pool::Role;

/// The taps of one window that land on the image.
struct PoolWindow {
  Range down;
  Range across;
  std::size_t start;  ///< The offset of the first of these taps.
  std::size_t down_step;
  std::size_t across_step;
  std::size_t taps_across;

  [[nodiscard]] std::size_t first_tap() const { return down.start * taps_across + across.start; }

  /// Calls `visit(offset, tap)`, row by row.
  template <class Visit>
  HWY_INLINE void for_each_tap(const Visit& visit) const {
    for (std::size_t i = 0; i < down.count; ++i) {
      for (std::size_t j = 0; j < across.count; ++j) {
        visit(start + i * down_step + j * across_step, static_cast<int>(first_tap() + i * taps_across + j));
      }
    }
  }
};

/// Copies of a step's pointers, which can stay in registers. The second input or output is a max pool's
/// winning taps, and is null if the step has none.
template <class T>
struct PoolSlots {
  std::array<const T*, 2> in;
  std::array<T*, 2> out;
};

/// Pools one vector of channels of one window. `wide` is an offset on the pool's input side, and `narrow` is
/// one on its output side. `left` channels remain.
template <Role kind, class T>
HWY_INLINE void pool_vector(const PoolSlots<T>& s, const PoolWindow& window, std::size_t wide,
                            std::size_t narrow, std::size_t left, T divisor, bool rectify) {
  if constexpr (kind == Role::max) {
    Vector<T> best = splat(-std::numeric_limits<T>::infinity());
    if (s.out[1] == nullptr) {
      window.for_each_tap([&](std::size_t offset, int)
                              HWY_ATTR { best = larger(load(s.in[0] + wide + offset, left), best); });
    } else {
      Vector<T> winner = splat(static_cast<T>(window.first_tap()));
      window.for_each_tap([&](std::size_t offset, int tap) HWY_ATTR {
        const Vector<T> x = load(s.in[0] + wide + offset, left);
        const auto wins = hn::AndNot(hn::Le(x, best), hn::Eq(best, best));
        best = hn::IfThenElse(wins, x, best);
        winner = hn::IfThenElse(wins, splat(static_cast<T>(tap)), winner);
      });
      store(winner, s.out[1] + narrow, left);
    }
    store(rectify ? relu(best) : best, s.out[0] + narrow, left);
  } else if constexpr (kind == Role::pick) {
    const Vector<T> winner = load(s.in[1] + narrow, left);
    Vector<T> picked = splat(T{0});
    window.for_each_tap([&](std::size_t offset, int tap) HWY_ATTR {
      picked = hn::IfThenElse(hn::Eq(winner, splat(static_cast<T>(tap))), load(s.in[0] + wide + offset, left),
                              picked);
    });
    store(picked, s.out[0] + narrow, left);
  } else if constexpr (kind == Role::average) {
    CompensatedSum<T> total{splat(T{0}), splat(T{0})};
    // A compensated addition takes long, so it gets the plain sum of several taps at a time.
    Vector<T> part = splat(T{0});
    std::size_t taps = 0;
    window.for_each_tap([&](std::size_t offset, int) HWY_ATTR {
      part = hn::Add(part, load(s.in[0] + wide + offset, left));
      if (++taps % 16 != 0) return;
      // An unoptimised build calls std::exchange without this target, which passes the vector wrongly.
      total.add(part);
      part = splat(T{0});
    });
    total.add(part);
    store(hn::Div(total.sum, splat(divisor)), s.out[0] + narrow, left);
  } else {
    constexpr bool max = kind == Role::pick_transposed;
    const Vector<T> delta =
        max ? load(s.in[0] + narrow, left) : hn::Div(load(s.in[0] + narrow, left), splat(divisor));
    const Vector<T> winner = max ? load(s.in[1] + narrow, left) : delta;
    window.for_each_tap([&](std::size_t offset, int tap) HWY_ATTR {
      T* const dx = s.out[0] + wide + offset;
      const Vector<T> share =
          max ? hn::IfThenElseZero(hn::Eq(winner, splat(static_cast<T>(tap))), delta) : delta;
      store(hn::Add(load(dx, left), share), dx, left);
    });
  }
}

/// `height` is the taps down of a window that is 2 taps across and never leaves the image, so that its loops
/// unroll. For any other window it is 0.
template <Role kind, std::size_t height, class T>
void pool_images(const StepRows<T> s) {
  constexpr bool backward = kind == Role::pick_transposed || kind == Role::average_transposed;
  constexpr bool average = kind == Role::average || kind == Role::average_transposed;
  const auto& [pool, rectifies] = std::get<FusedPool>(s.step->operation);
  const PoolSlots<T> slots{{s.in[0], s.step->in.size() > 1 ? s.in[1] : nullptr},
                           {s.out[0], s.step->out.size() > 1 ? s.out[1] : nullptr}};
  const Slide down = pool.geometry.down;
  const Slide across = pool.geometry.across;
  const std::size_t channels = pool.geometry.channels;
  const std::size_t image_size = pool.geometry.input().size();
  const bool rectify = rectifies;
  PoolWindow window{{},         {}, 0, down.dilation * across.input * channels, across.dilation * channels,
                    across.taps};
  for (std::size_t image = 0, narrow = 0; image < s.rows; ++image) {
    if (backward) std::fill_n(s.out[0] + image * image_size, image_size, T{0});
    for (std::size_t y = 0; y < down.output; ++y) {
      window.down = height != 0 ? Range{0, height} : s.taps_down[y];
      const std::size_t top = y * down.stride + window.down.start * down.dilation - down.before;
      for (std::size_t x = 0; x < across.output; ++x, narrow += channels) {
        window.across = height != 0 ? Range{0, 2} : s.taps_across[x];
        const std::size_t edge = x * across.stride + window.across.start * across.dilation - across.before;
        window.start = (top * across.input + edge) * channels;
        std::size_t divisor = window.down.count * window.across.count;
        if (average && pool.count_padding) divisor = down.taps_with_padding(y) * across.taps_with_padding(x);
        std::size_t channel = 0;
        // Whole vectors have a loop of their own, so that their loads need no masks.
        for (; channel + lanes<T> <= channels; channel += lanes<T>) {
          pool_vector<kind>(slots, window, image * image_size + channel, narrow + channel, lanes<T>,
                            static_cast<T>(divisor), rectify);
        }
        if (channel == channels) continue;
        pool_vector<kind>(slots, window, image * image_size + channel, narrow + channel, channels - channel,
                          static_cast<T>(divisor), rectify);
      }
    }
  }
}

template <Role kind, class T>
void pool(const StepRows<T>& s) {
  const auto is_whole = [](const Slide& slide, std::size_t taps) {
    return slide.taps == taps && slide.padded() == slide.input;
  };
  const Geometry& geometry = std::get<FusedPool>(s.step->operation).pool.geometry;
  if (is_whole(geometry.across, 2) && is_whole(geometry.down, 2)) return pool_images<kind, 2>(s);
  if (is_whole(geometry.across, 2) && is_whole(geometry.down, 1)) return pool_images<kind, 1>(s);
  pool_images<kind, 0>(s);
}

template <class T>
void run_pool(const StepRows<T>& s) {
  switch (std::get<FusedPool>(s.step->operation).pool.role) {
    case Role::winners:
    case Role::max: return pool<Role::max>(s);
    case Role::pick_transposed: return pool<Role::pick_transposed>(s);
    case Role::average: return pool<Role::average>(s);
    case Role::pick: return pool_images<Role::pick, 0>(s);
    case Role::average_transposed: return pool<Role::average_transposed>(s);
  }
}

template <class T>
void depthwise(const Depthwise<T> d) {
  for (std::size_t channel = 0; channel < d.channels; channel += lanes<T>) {
    const std::size_t left = d.channels - channel;
    const auto at = [&](const T* values, std::size_t offset)
                        HWY_ATTR { return load(values + offset + channel, left); };
    const auto add_to_result = [&](std::size_t offset, Vector<T> value) HWY_ATTR {
      store(hn::Add(at(d.c, offset), value), d.c + offset + channel, left);
    };
    for (std::size_t pixel = 0; d.role == ir::Contract::Role::forward && pixel < d.windows.size(); ++pixel) {
      Vector<T> sum = d.bias != nullptr ? at(d.bias, 0) : splat(T{0});
      for (std::size_t tap = 0; tap < d.taps.size(); ++tap) {
        sum = hn::MulAdd(at(d.a, d.windows[pixel] + d.taps[tap]), at(d.b, tap * d.channels), sum);
      }
      store(sum, d.c + pixel * d.channels + channel, left);
    }
    for (std::size_t tap = 0; d.role == ir::Contract::Role::transposed && tap < d.taps.size(); ++tap) {
      const Vector<T> weight = at(d.b, tap * d.channels);
      for (std::size_t pixel = 0; pixel < d.windows.size(); ++pixel) {
        add_to_result(d.windows[pixel] + d.taps[tap], hn::Mul(at(d.a, pixel * d.channels), weight));
      }
    }
    for (std::size_t tap = 0; d.role == ir::Contract::Role::gradient && tap < d.taps.size(); ++tap) {
      for (std::size_t first = 0; first < d.windows.size(); first += pixels_in_sum) {
        Vector<T> sum = splat(T{0});
        for (std::size_t pixel = first; pixel < std::min(d.windows.size(), first + pixels_in_sum); ++pixel) {
          sum = hn::MulAdd(at(d.a, d.windows[pixel] + d.taps[tap]), at(d.b, pixel * d.channels), sum);
        }
        add_to_result(tap * d.channels, sum);
      }
    }
  }
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(run_pool_step, StepRows, run_pool)
FLATNET_KERNEL(run_depthwise, Depthwise, depthwise)
