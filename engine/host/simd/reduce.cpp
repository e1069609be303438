// Reduces the rows or the columns of a block of a tensor, and sums a slot's channels into the gradient.
#include "core/basics.hpp"
#include "host/kernels.hpp"
#include "host/memory.hpp"
#include "host/partial.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/reduce.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

// A tensor is reduced in float64 lanes, which costs nothing since memory is the limit either way.
using Wide = Vector<double>;
using Kind = Reduction::Kind;
constexpr std::size_t width = lanes<double>;

HWY_INLINE Wide load_wide(const double* from, std::size_t count) { return load(from, count); }

HWY_INLINE Wide load_wide(const float* from, std::size_t count) {
  return hn::PromoteTo(Tag<double>(), load(hn::Rebind<float, Tag<double>>(), from, count));
}

/// A running reduction in each lane, with the fields of `Partial`. A variance holds plain sums of the
/// distances from its origin, one of its own values, and of their squares.
template <Kind kind, class T>
struct Lanes {
  Wide a;
  Wide b;

  /// Returns a value that leaves the reduction unchanged. `origin` is one of the values being reduced.
  static HWY_INLINE Wide neutral(Wide origin) {
    if (kind == Kind::sum) return splat(0.0);
    return kind == Kind::product ? splat(1.0) : origin;
  }

  static HWY_INLINE Lanes start(Wide origin) {
    return {kind == Kind::variance ? splat(0.0) : neutral(origin), splat(0.0)};
  }

  HWY_INLINE void take(Wide x, Wide origin, Wide position) {
    if constexpr (kind == Kind::sum) {
      const Wide sum = hn::Add(a, x);
      if constexpr (sizeof(T) == 8) {
        const Wide taken = hn::Sub(sum, a);
        b = hn::Add(b, hn::Add(hn::Sub(a, hn::Sub(sum, taken)), hn::Sub(x, taken)));
      }
      a = sum;
    } else if constexpr (kind == Kind::product) {
      a = hn::Mul(a, x);
    } else if constexpr (kind == Kind::variance) {
      const Wide distance = hn::Sub(x, origin);
      a = hn::Add(a, distance);
      b = hn::MulAdd(distance, distance, b);
    } else if constexpr (kind == Kind::min || kind == Kind::max) {
      // Noting NaN on the side keeps the chain of dependent steps short.
      a = kind == Kind::min ? hn::Min(a, x) : hn::Max(a, x);
      b = hn::IfThenElse(hn::IsNaN(x), x, b);
    } else {
      const auto wins = hn::AndNot(kind == Kind::argmin ? hn::Ge(x, a) : hn::Le(x, a), hn::Eq(a, a));
      a = hn::IfThenElse(wins, x, a);
      b = hn::IfThenElse(wins, position, b);
    }
  }

  [[nodiscard]] HWY_INLINE Wide result() const {
    return kind == Kind::min || kind == Kind::max ? hn::IfThenElse(hn::IsNaN(b), b, a) : a;
  }

  static HWY_INLINE Partial partial(double first, double second, double origin, std::size_t count) {
    if (kind != Kind::variance) return {first, second, origin, count};
    const double mean = first / static_cast<double>(count);
    return {mean, second - first * mean, origin, count};
  }
};

template <Kind kind, class T, std::size_t chains>
HWY_INLINE Partial fold(const std::array<Lanes<kind, T>, chains>& states, double origin, std::size_t count) {
  std::array<double, chains * width> a;
  std::array<double, chains * width> b;
  for (std::size_t chain = 0; chain < chains; ++chain) {
    hn::StoreU(states[chain].result(), Tag<double>(), &a[chain * width]);
    hn::StoreU(states[chain].b, Tag<double>(), &b[chain * width]);
  }
  Partial total{a[0], b[0], origin, 1};
  for (std::size_t lane = 1; lane < std::min(count, a.size()); ++lane) {
    if (kind == Kind::variance || (kind == Kind::sum && sizeof(T) == 4)) {
      total.a += a[lane];
      total.b += b[lane];
    } else {
      merge(kind, total, {a[lane], b[lane], origin, 1});
    }
  }
  return Lanes<kind, T>::partial(total.a, total.b, origin, count);
}

template <Kind kind, class T>
Partial reduce_row(const T* x, const T* factor, std::size_t count) {
  using State = Lanes<kind, T>;
  // Independent chains hide the latency of each step.
  constexpr std::size_t chains = 4;
  const Wide origin = splat(static_cast<double>(x[0]));
  std::array<State, chains> states;
  states.fill(State::start(origin));
  Wide position = hn::Iota(Tag<double>(), 0);
  const auto take = [&](State& state, std::size_t i, std::size_t left) HWY_ATTR {
    Wide value = load_wide(x + i, left);
    if (kind == Kind::sum && factor != nullptr) value = hn::Mul(value, load_wide(factor + i, left));
    if (left < width) value = hn::IfThenElse(hn::FirstN(Tag<double>(), left), value, State::neutral(origin));
    state.take(value, origin, position);
    position = hn::Add(position, splat(static_cast<double>(width)));
  };
  std::size_t i = 0;
  for (; i + chains * width <= count; i += chains * width) {
    for (std::size_t line = 0; line < chains * width; line += 64 / sizeof(T)) prefetch_ahead(x + i + line);
#pragma GCC unroll 4
    for (std::size_t chain = 0; chain < chains; ++chain) take(states[chain], i + chain * width, width);
  }
  for (; i < count; i += width) take(states[0], i, count - i);
  return fold(states, x[0], count);
}

template <Kind kind, class T>
void reduce_columns(const ReducedBlock<T> block) {
  using State = Lanes<kind, T>;
  // This many rows are read side by side for each load and store of the running values.
  constexpr std::size_t streams = 4;
  const std::size_t padded = round_up(block.columns, width);
  auto* const a = thread_scratch(ScratchUse::registers).get<double>(2 * padded);
  double* const b = a + padded;
  for (std::size_t first = 0; first < block.rows; first += streams) {
    const std::size_t end = std::min(block.rows, first + streams);
    for (std::size_t column = 0; column < block.columns; column += width) {
      const std::size_t left = block.columns - column;
      const Wide origin = load_wide(block.x + column, left);
      State state =
          first == 0 ? State::start(origin) : State{load(a + column, width), load(b + column, width)};
      for (std::size_t row = first; row < end; ++row) {
        if (column % (64 / sizeof(T)) == 0)
          __builtin_prefetch(block.x + (row + streams) * block.stride + column, 0, 2);
        Wide value = load_wide(block.x + row * block.stride + column, left);
        if (kind == Kind::sum && block.factor != nullptr)
          value = hn::Mul(value, splat<double>(block.factor[row]));
        state.take(value, origin, splat<double>(static_cast<int>(row)));
      }
      store(state.result(), a + column, width);
      store(state.b, b + column, width);
    }
  }
  for (std::size_t column = 0; column < block.columns; ++column) {
    block.partials[column] = State::partial(a[column], b[column], block.x[column], block.rows);
  }
}

template <Kind kind, class T>
void reduce_as(const ReducedBlock<T>& block) {
  if (!block.along_rows) {
    reduce_columns<kind>(block);
    return;
  }
  for (std::size_t row = 0; row < block.rows; ++row) {
    block.partials[row] = reduce_row<kind>(block.x + row * block.stride, block.factor, block.columns);
  }
}

template <class T>
void reduce(const ReducedBlock<T>& block) {
  switch (block.kind) {
    case Kind::product: return reduce_as<Kind::product>(block);
    case Kind::min: return reduce_as<Kind::min>(block);
    case Kind::max: return reduce_as<Kind::max>(block);
    case Kind::argmin: return reduce_as<Kind::argmin>(block);
    case Kind::argmax: return reduce_as<Kind::argmax>(block);
    case Kind::variance: return reduce_as<Kind::variance>(block);
    case Kind::sum:
    case Kind::mean: return reduce_as<Kind::sum>(block);
  }
}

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

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(reduce_block, ReducedBlock, reduce)
FLATNET_KERNEL(accumulate, StepRows, channel_sums)
