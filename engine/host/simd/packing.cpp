// Transposes matrices, and packs a product's right operand into panels.
#include "core/basics.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/packing.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// Swaps rows and columns of a square as wide as a 128-bit vector.
template <class T>
HWY_INLINE void transpose_square(const T* from, std::size_t from_stride, T* to, std::size_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  *to = *from;
  static_cast<void>(from_stride + to_stride);
#else
  const hn::Full128<T> tag;
  const auto r0 = hn::LoadU(tag, from);
  const auto r1 = hn::LoadU(tag, from + from_stride);
  const auto low = hn::InterleaveLower(tag, r0, r1);
  const auto high = hn::InterleaveUpper(tag, r0, r1);
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(low, tag, to);
    hn::StoreU(high, tag, to + to_stride);
  } else {
    const auto r2 = hn::LoadU(tag, from + 2 * from_stride);
    const auto r3 = hn::LoadU(tag, from + 3 * from_stride);
    const auto next_low = hn::InterleaveLower(tag, r2, r3);
    const auto next_high = hn::InterleaveUpper(tag, r2, r3);
    hn::StoreU(hn::ConcatLowerLower(tag, next_low, low), tag, to);
    hn::StoreU(hn::ConcatUpperUpper(tag, next_low, low), tag, to + to_stride);
    hn::StoreU(hn::ConcatLowerLower(tag, next_high, high), tag, to + 2 * to_stride);
    hn::StoreU(hn::ConcatUpperUpper(tag, next_high, high), tag, to + 3 * to_stride);
  }
#endif
}

/// A fast path for 2 to 4 rows, such as an image's planes that become pixels. Returns the columns that it has
/// done.
template <class T>
std::size_t interleave(const Transposition<T>& t) {
  if (t.rows < 2 || t.rows > 4 || t.to_stride != t.rows) return 0;
  const Tag<T> tag;
  std::size_t j = 0;
  for (; j + lanes<T> <= t.columns; j += lanes<T>) {
    const auto row = [&](std::size_t i) HWY_ATTR { return hn::LoadU(tag, t.from + i * t.from_stride + j); };
    T* const to = t.to + j * t.rows;
    if (t.rows == 2) hn::StoreInterleaved2(row(0), row(1), tag, to);
    if (t.rows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), tag, to);
    if (t.rows == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), tag, to);
  }
  return j;
}

/// Transposes a matrix that is too narrow or too low for squares of whole vectors.
template <class T>
void transpose_edge(const Transposition<T> t) {
  constexpr std::size_t side = HWY_TARGET == HWY_SCALAR ? 1 : 16 / sizeof(T);
  // A band's columns fill whole cache lines of the result.
  constexpr std::size_t band = 64 / sizeof(T);
  const std::size_t rows = t.rows / side * side;
  const std::size_t columns = t.columns / side * side;
  for (std::size_t top = 0; top < rows; top += band) {
    for (std::size_t j = 0; j < columns; j += side) {
      for (std::size_t i = top; i < std::min(rows, top + band); i += side) {
        transpose_square(t.from + i * t.from_stride + j, t.from_stride, t.to + j * t.to_stride + i,
                         t.to_stride);
      }
    }
  }
  for (std::size_t i = 0; i < t.rows; ++i) {
    for (std::size_t j = i < rows ? columns : 0; j < t.columns; ++j) {
      t.to[j * t.to_stride + i] = t.from[i * t.from_stride + j];
    }
  }
}

template <class T>
void transpose_all(Transposition<T> t) {
  const std::size_t done = interleave(t);
  t.from += done;
  t.to += done * t.to_stride;
  t.columns -= done;
  if (std::min(t.rows, t.columns) < lanes<T>) return transpose_edge(t);
  // A band's columns fill whole cache lines of the result. The last squares step back to overlap others.
  constexpr std::size_t band = 64 / sizeof(T);
  for (std::size_t top = 0; top < t.rows; top += band) {
    for (std::size_t left = 0; left < t.columns; left += lanes<T>) {
      for (std::size_t row = top; row < std::min(t.rows, top + band); row += lanes<T>) {
        const std::size_t i = std::min(row, t.rows - lanes<T>);
        const std::size_t j = std::min(left, t.columns - lanes<T>);
        transpose_lanes(t.from + i * t.from_stride + j, t.from_stride, t.to + j * t.to_stride + i,
                        t.to_stride);
      }
    }
  }
}

template <class T>
void pack_all(const Packing<T> p) {
  for (std::size_t column = 0; column < p.columns; column += panel_width<T>) {
    const std::size_t count = std::min(panel_width<T>, p.columns - column);
    const std::size_t width = round_up(count, lanes<T>);
    const T* const source = p.source + column * p.column_step;
    T* const panel = p.packed + column * p.depth;
    if (p.column_step != 1) {
      if (count != width) std::fill_n(panel, p.depth * width, T{0});
      transpose_all<T>({source, count, p.depth, p.column_step, panel, width});
      continue;
    }
    for (std::size_t k = 0; k < p.depth; ++k) {
      for (std::size_t j = 0; j < count; j += lanes<T>) {
        hn::StoreU(load(source + k * p.depth_step + j, count - j), Tag<T>(), panel + k * width + j);
      }
    }
  }
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(pack, Packing, pack_all)
FLATNET_KERNEL(transpose, Transposition, transpose_all)
