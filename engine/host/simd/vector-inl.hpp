// Vector types and small helpers for all the portable kernels, and the macros that export a kernel. Highway
// compiles each file of this folder once for each instruction set, hence the toggled guard.
#if defined(FLATNET_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FLATNET_VECTOR_INL
#undef FLATNET_VECTOR_INL
#else
#define FLATNET_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr std::size_t lanes = hn::MaxLanes(Tag<T>());

inline constexpr bool has_32_registers = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3);
/// The width of the widest register tile.
inline constexpr std::size_t panel_vectors = has_32_registers ? 4 : 2;
template <class T>
inline constexpr std::size_t panel_width = panel_vectors * lanes<T>;

template <class T>
HWY_INLINE Vector<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}

/// Reads up to a vector's worth of the `count` values, and no memory beyond them. Other lanes are 0.
template <class D>
HWY_INLINE hn::Vec<D> load(D tag, const hn::TFromD<D>* from, std::size_t count) {
  if (HWY_LIKELY(count >= hn::Lanes(tag))) return hn::LoadU(tag, from);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(tag, count), tag, from);
#else
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> padded{};
  std::copy_n(from, count, padded.begin());
  return hn::LoadU(tag, padded.data());
#endif
}

template <class T>
HWY_INLINE Vector<T> load(const T* from, std::size_t count) {
  return load(Tag<T>(), from, count);
}

/// Writes up to a vector's worth of `count` values, and no memory beyond them.
template <class D>
HWY_INLINE void store(D tag, hn::Vec<D> values, hn::TFromD<D>* to, std::size_t count) {
  if (HWY_LIKELY(count >= hn::Lanes(tag))) {
    hn::StoreU(values, tag, to);
    return;
  }
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(values, hn::FirstN(tag, count), tag, to);
#else
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> padded;
  hn::StoreU(values, tag, padded.data());
  // Pieces of a fixed size become single moves, where any other copy would call the C library.
  std::size_t done = 0;
#pragma GCC unroll 4
  for (std::size_t piece = hn::MaxLanes(D()) / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::copy_n(padded.begin() + done, piece, to + done);
    done += piece;
  }
#endif
}

template <class T>
HWY_INLINE void store(Vector<T> values, T* to, std::size_t count) {
  store(Tag<T>(), values, to, count);
}

/// Prefetches the memory one page further on into the second-level cache. The address need not be valid.
HWY_INLINE void prefetch_ahead(const void* address) {
  __builtin_prefetch(static_cast<const char*>(address) + 4096, 0, 2);
}

/// Returns `values` in the first `count` lanes and `rest` in the others.
template <class T>
HWY_INLINE Vector<T> first_lanes(Vector<T> values, std::size_t count, T rest) {
  if (HWY_LIKELY(count >= lanes<T>)) return values;
  return hn::IfThenElse(hn::FirstN(Tag<T>(), count), values, splat(rest));
}

template <class V>
HWY_INLINE auto sum_of_lanes(V values) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<V>(), values));
}

/// Deinterleaves `count` vectors of short rows, each `count` long, into a vector for each column. With as
/// many vectors as lanes, that is a transposition.
template <std::size_t count, class T>
HWY_INLINE void deinterleave([[maybe_unused]] std::array<Vector<T>, count>& vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (count > 1) {
    constexpr std::size_t rounds = hwy::CeilLog2(count);
#pragma GCC unroll 4
    for (std::size_t round = 0; round < rounds; ++round) {
      const std::array<Vector<T>, count> old = vectors;
#pragma GCC unroll 8
      for (std::size_t i = 0; i < count / 2; ++i) {
        vectors[i] = hn::ConcatEven(Tag<T>(), old[2 * i + 1], old[2 * i]);
        vectors[i + count / 2] = hn::ConcatOdd(Tag<T>(), old[2 * i + 1], old[2 * i]);
      }
    }
  }
#endif
}

/// Transposes a square as wide as a vector.
template <class T>
HWY_NOINLINE void transpose_lanes(const T* from, std::size_t from_stride, T* to, std::size_t to_stride) {
  std::array<Vector<T>, lanes<T>> block;
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes<T>; ++i, from += from_stride) block[i] = hn::LoadU(Tag<T>(), from);
  deinterleave<lanes<T>, T>(block);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes<T>; ++i, to += to_stride) hn::StoreU(block[i], Tag<T>(), to);
}

/// Kahan's sum, whose error does not grow with the number of values.
template <class T>
struct CompensatedSum {
  Vector<T> sum;
  Vector<T> excess;

  HWY_INLINE void add(Vector<T> value) {
    const Vector<T> corrected = hn::Sub(value, excess);
    const Vector<T> next = hn::Add(sum, corrected);
    excess = hn::IfThenElseZero(hn::IsFinite(next), hn::Sub(hn::Sub(next, sum), corrected));
    sum = next;
  }
};

// Comparing and selecting keeps NaN, where Min and Max differ among instruction sets.

template <class V>
HWY_INLINE V relu(V x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  // x86 gives the second operand where either is NaN.
  return hn::Max(hn::Zero(hn::DFromV<V>()), x);
#else
  return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(hn::DFromV<V>())), x);
#endif
}

template <class V>
HWY_INLINE V gate(V y, V delta) {
  return hn::IfThenElseZero(hn::Gt(y, hn::Zero(hn::DFromV<V>())), delta);
}

/// Equals `math::larger`, but takes one blend in place of two. It is the inner loop of a max pool.
template <class V>
HWY_INLINE V larger(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// FLATNET_DISPATCH defines the function that `signature` declares in `flatnet::host`. That function passes
// the remaining arguments to the copy of `function` for the best instruction set. Both macros stand at the
// end of a file, outside its namespaces.
#undef FLATNET_DISPATCH
#if HWY_ONCE
#define FLATNET_DISPATCH(signature, function, ...)                  \
  namespace flatnet::host {                                         \
  HWY_EXPORT(function);                                             \
  signature { return HWY_DYNAMIC_DISPATCH(function)(__VA_ARGS__); } \
  }
#else
#define FLATNET_DISPATCH(signature, function, ...)
#endif

// Defines `void name(Typed<Arguments>)`, which calls the template `function` for the arguments' element type.
// NOLINTBEGIN(bugprone-macro-parentheses): the parameters are names.
#define FLATNET_KERNEL(name, Arguments, function)                                \
  namespace flatnet::host::HWY_NAMESPACE {                                       \
  static HWY_ATTR void function##_typed(Typed<Arguments> typed) {                \
    typed.pass_to([](const auto* arguments) HWY_ATTR { function(*arguments); }); \
  }                                                                              \
  }                                                                              \
  FLATNET_DISPATCH(void name(Typed<Arguments> typed), function##_typed, typed)
// NOLINTEND(bugprone-macro-parentheses)

#endif
