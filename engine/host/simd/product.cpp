// The portable matrix product, in register tiles over panels of columns.
#include <utility>

#include "core/basics.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/product.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// Computes one register tile. `p` describes a single panel of columns, and its `b_stride` is not 0.
template <std::size_t height, std::size_t vectors, bool prefetches, class T>
HWY_INLINE void tile(const Product<T>& p, std::size_t first_row) {
  const Tag<T> tag;
  std::array<const T*, height> a;
  std::array<std::array<Vector<T>, vectors>, height> sums;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < height; ++i) {
    a[i] = p.a + (p.a_rows != nullptr ? p.a_rows[first_row + i] : (first_row + i) * p.a_row_step);
  }
#pragma GCC unroll 4
  for (std::size_t v = 0; v < vectors; ++v) {
    const Vector<T> start = p.bias != nullptr ? hn::LoadU(tag, p.bias + v * lanes<T>) : hn::Zero(tag);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < height; ++i) sums[i][v] = start;
  }
  if (p.row_bias != nullptr) {
#pragma GCC unroll 24
    for (std::size_t j = 0; j < height * vectors; ++j)
      sums[j / vectors][j % vectors] = splat(p.row_bias[first_row + j / vectors]);
  }

  if (p.beta != 0 && p.c_rows == nullptr) {
    // The old c may not be in the cache, and has the whole sum's time to arrive.
#pragma GCC unroll 24
    for (std::size_t j = 0; j < height * vectors; ++j)
      __builtin_prefetch(p.c + (first_row + j / vectors) * p.c_row_step + j % vectors * lanes<T>, 1);
  }

  const T* b = p.b;
  const std::size_t a_step = prefetches ? 1 : p.a_depth_step;
  // The hardware's prefetcher cannot follow several short rows at once. This pointer runs through the rows of
  // a later tile at the pace of this one.
  const T* later = a[0] + 2 * height * p.a_row_step;
  const std::size_t b_step = p.b_stride;
  const std::uint32_t* segment = p.segments.data();
  const std::uint32_t* const segments_end = segment + p.segments.size();
  do {
    std::size_t at = *segment;
    const T* const b_end = b + p.depth * b_step;
    do {
      std::array<Vector<T>, vectors> right;
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) right[v] = hn::LoadU(tag, b + v * lanes<T>);
#pragma GCC unroll 8
      for (std::size_t i = 0; i < height; ++i) {
        const Vector<T> left = splat(a[i][at]);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < vectors; ++v) sums[i][v] = hn::MulAdd(left, right[v], sums[i][v]);
      }
      if constexpr (prefetches) __builtin_prefetch(std::exchange(later, later + height));
      at += a_step;
      b += b_step;
    } while (b != b_end);
  } while (++segment != segments_end);

  // Copies, since the compiler must assume that a store changes `p`.
  const std::size_t last_count = p.columns - (vectors - 1) * lanes<T>;
  const T alpha = p.alpha;
  const T beta = p.beta;
  const Epilogue epilogue = p.epilogue;
  const T* const gates = p.y;
  const bool adds = alpha == 1 && beta == 1;
  const bool blend = alpha != 1 || beta != 0;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < height; ++i) {
    T* const c = p.c + (p.c_rows != nullptr ? p.c_rows[first_row + i] : (first_row + i) * p.c_row_step);
    const auto count = [&](std::size_t v) { return v + 1 < vectors ? lanes<T> : last_count; };
    if (adds) {
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v)
        sums[i][v] = hn::Add(sums[i][v], load(c + v * lanes<T>, count(v)));
    } else if (blend) {
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) {
        sums[i][v] = hn::Mul(sums[i][v], splat(alpha));
        if (beta != 0) sums[i][v] = hn::MulAdd(load(c + v * lanes<T>, count(v)), splat(beta), sums[i][v]);
      }
    }
    if (epilogue == Epilogue::relu_backward) {
      const T* const y = gates + (first_row + i) * p.c_row_step;
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v)
        sums[i][v] = gate(load(y + v * lanes<T>, count(v)), sums[i][v]);
    }
    if (epilogue == Epilogue::relu) {
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) sums[i][v] = relu(sums[i][v]);
    }
#pragma GCC unroll 4
    for (std::size_t v = 0; v < vectors; ++v) store(sums[i][v], c + v * lanes<T>, count(v));
  }
}

/// Runs tiles of this height while they fit before `end`, and returns the first row left over.
template <std::size_t height, std::size_t vectors, bool prefetches = false, class T>
HWY_NOINLINE std::size_t tiles(const Product<T>& panel, std::size_t row, std::size_t end) {
  const Product<T> p = panel;
  for (; row + height <= end; row += height) tile<height, vectors, prefetches>(p, row);
  return row;
}

template <std::size_t vectors, class T>
void multiply_panel(const Product<T>& panel) {
  if constexpr (vectors > 1) {
    if (panel.columns <= (vectors - 1) * lanes<T>) {
      multiply_panel<vectors - 1>(panel);
      return;
    }
  }
  // Eight rows' addresses crowd the registers. Only a panel of one vector gets that many, since it would
  // otherwise have too few independent sums.
  constexpr std::size_t height = vectors == 1 ? 8 : 6;
  // Two tiles of four rows are faster than one of six and one of two.
  const std::size_t in_fours = height == 6 && panel.rows >= 8 && panel.rows % 6 == 2 ? 8 : 0;
  std::size_t row = panel.prefetches_a ? tiles<height, vectors, true>(panel, 0, panel.rows - in_fours)
                                       : tiles<height, vectors>(panel, 0, panel.rows - in_fours);
  if (row + 4 <= panel.rows) row = tiles<4, vectors>(panel, row, panel.rows);
  if (row + 2 <= panel.rows) row = tiles<2, vectors>(panel, row, panel.rows);
  if (row < panel.rows) tiles<1, vectors>(panel, row, panel.rows);
}

template <class T>
void multiply_all(const Product<T>& whole) {
  static constexpr std::array<std::uint32_t, 1> one_segment{0};
  const std::size_t pass_depth = whole.segments.empty() ? pass_depth_for(whole.depth) : whole.depth;
  Product<T> panel = whole;
  if (whole.segments.empty()) panel.segments = one_segment;
  for (std::size_t column = 0; column < whole.columns; column += panel_width<T>) {
    const bool packed = whole.b_stride == 0;
    panel.columns = std::min(panel_width<T>, whole.columns - column);
    panel.b_stride = packed ? round_up(panel.columns, lanes<T>) : whole.b_stride;
    panel.c = whole.c + column;
    panel.prefetches_a = whole.prefetches_a && column == 0;
    if (whole.y != nullptr) panel.y = whole.y + column;
    const T* const b = whole.b + (packed ? column * whole.depth * panel.segments.size() : column);
    for (std::size_t k = 0; k < whole.depth; k += pass_depth) {
      panel.depth = std::min(pass_depth, whole.depth - k);
      panel.a = whole.a + k * whole.a_depth_step;
      panel.b = b + k * panel.b_stride;
      panel.bias = k == 0 && whole.bias != nullptr ? whole.bias + column : nullptr;
      panel.row_bias = k == 0 ? whole.row_bias : nullptr;
      panel.beta = k == 0 ? whole.beta : 1;
      panel.epilogue = k + panel.depth == whole.depth ? whole.epilogue : Epilogue::none;
      multiply_panel<panel_vectors>(panel);
    }
  }
}

VectorSizes target_sizes(DType type) {
  const std::size_t count = type == DType::f32 ? lanes<float> : lanes<double>;
  return {count, panel_vectors * count, hwy::TargetName(HWY_TARGET)};
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_DISPATCH(VectorSizes vector_sizes(DType type), target_sizes, type)
FLATNET_KERNEL(multiply, Product, multiply_all)
