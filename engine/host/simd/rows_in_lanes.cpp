// The kernels that must transpose when a tile has a row in each lane: its loads, its stores and its
// gradients.
#include "core/basics.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rows_in_lanes.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// Loads a whole tile of consecutive rows whose width is a power of two, up to a vector. Returns false, and
/// loads nothing, for any other width.
template <std::size_t width, class T>
bool load_narrow_rows(const T* from, std::size_t columns, T* to, std::size_t tile_lanes) {
  if constexpr (width > 1) {
    if (columns < width) return load_narrow_rows<width / 2>(from, columns, to, tile_lanes);
  }
  if (columns != width) return false;
  for (std::size_t row = 0; row < tile_lanes; row += lanes<T>) {
    std::array<Vector<T>, width> block;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < width; ++i) block[i] = hn::LoadU(Tag<T>(), from + row * width + i * lanes<T>);
    deinterleave<width, T>(block);
#pragma GCC unroll 16
    for (std::size_t i = 0; i < width; ++i) hn::StoreU(block[i], Tag<T>(), to + i * tile_lanes + row);
  }
  return true;
}

template <class T>
void load_rows(const StepRows<T>& s) {
  const Matrix& data = s.job->rows_for(std::get<ir::Load>(s.step->operation));
  const std::size_t width = s.step->out[0].width;
  const std::size_t tile_lanes = s.tile_lanes;
  T* const to = s.out[0];
  const std::int64_t* const order = s.job->order.template row<std::int64_t>();
  if (order == nullptr && s.rows == tile_lanes && data.stride == width &&
      load_narrow_rows<lanes<T>>(data.row<T>(s.first), width, to, tile_lanes))
    return;

  std::array<const T*, lane_tile_vectors * lanes<T>> rows;
  const T* const base = data.row<T>();
  const auto row_at = [&](std::size_t row) {
    return base + (order != nullptr ? static_cast<std::size_t>(order[row]) : row) * data.stride;
  };
  for (std::size_t row = 0; row < tile_lanes; ++row) rows[row] = row_at(s.first + std::min(row, s.rows - 1));
  // The next tile's rows arrive while this one is worked on.
  for (std::size_t row = s.first + s.rows; row < std::min(s.job->rows, s.first + 2 * s.rows); ++row) {
    for (std::size_t column = 0; column < width; column += 64 / sizeof(T))
      __builtin_prefetch(row_at(row) + column, 0, 2);
  }
  if (width <= 2) {
    for (std::size_t column = 0; column < width; ++column) {
      for (std::size_t row = 0; row < tile_lanes; ++row) to[column * tile_lanes + row] = rows[row][column];
    }
    return;
  }
  for (std::size_t row = 0; row < tile_lanes; row += lanes<T>) {
    for (std::size_t column = 0; column < width; column += lanes<T>) {
      if (order == nullptr && row + lanes<T> <= s.rows && column + lanes<T> <= width) {
        transpose_lanes(rows[row] + column, data.stride, to + column * tile_lanes + row, tile_lanes);
        continue;
      }
      std::array<Vector<T>, lanes<T>> block;
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes<T>; ++i) block[i] = load(rows[row + i] + column, width - column);
      deinterleave<lanes<T>, T>(block);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes<T>; ++i) {
        if (column + i < width) hn::StoreU(block[i], Tag<T>(), to + (column + i) * tile_lanes + row);
      }
    }
  }
}

template <class T>
HWY_INLINE void store_column(const T* from, std::size_t rows, T* to) {
  for (std::size_t row = 0; row < rows; row += lanes<T>)
    store(hn::LoadU(Tag<T>(), from + row), to + row, rows - row);
}

/// Writes the tile's rows `stride` apart, and their values `step` apart.
template <class T>
void store_rows(const T* from, std::size_t width, const StepRows<T>& s, T* to, std::size_t stride,
                std::size_t step = 1) {
  const std::size_t tile_lanes = s.tile_lanes;
  const std::size_t rows = s.rows;
  if (width == 1 && stride == 1) return store_column(from, rows, to);
  if (width % lanes<T> == 0 && rows == tile_lanes && step == 1) {
    for (std::size_t row = 0; row < rows; row += lanes<T>) {
      for (std::size_t column = 0; column < width; column += lanes<T>)
        transpose_lanes(from + column * tile_lanes + row, tile_lanes, to + row * stride + column, stride);
    }
    return;
  }
  if (width <= 2 || step != 1) {
    for (std::size_t column = 0; column < width; ++column) {
      for (std::size_t row = 0; row < rows; ++row)
        to[row * stride + column * step] = from[column * tile_lanes + row];
    }
    return;
  }
  for (std::size_t row = 0; row < rows; row += lanes<T>) {
    for (std::size_t column = 0; column < width; column += lanes<T>) {
      std::array<Vector<T>, lanes<T>> block;
      // Units past the slot's last are other scratch, and are not stored.
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes<T>; ++i)
        block[i] = hn::LoadU(Tag<T>(), from + (column + i) * tile_lanes + row);
      deinterleave<lanes<T>, T>(block);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes<T>; ++i) {
        if (row + i < rows) store(block[i], to + (row + i) * stride + column, width - column);
      }
    }
  }
}

/// Sums each of a's first `count` units over the rows, and adds the sums to `to`, `step` apart. If
/// `weighted`, each unit is first multiplied by the one unit at b.
template <bool weighted, class T>
void add_row_sums(const StepRows<T>& s, const T* a, const T* b, std::size_t count, T* to, std::size_t step) {
  const std::size_t tile_lanes = s.tile_lanes;
  const std::size_t rows = s.rows;
  const auto addend = [&](std::size_t unit, std::size_t row) HWY_ATTR {
    const Vector<T> value = hn::LoadU(Tag<T>(), a + unit * tile_lanes + row);
    return weighted ? hn::Mul(value, hn::LoadU(Tag<T>(), b + row)) : value;
  };
  for (std::size_t unit = 0; unit < count; ++unit) {
    Vector<T> sum = splat(T{0});
    for (std::size_t row = 0; row < rows; row += lanes<T>)
      sum = hn::Add(sum, first_lanes(addend(unit, row), rows - row, T{0}));
    to[unit * step] += sum_of_lanes(sum);
  }
}

template <class T>
void channel_sums(const StepRows<T>& s) {
  const auto [start, channels] = std::get<ir::Accumulate>(s.step->operation).weights;
  for (std::size_t unit = 0; unit < s.step->in[0].width; unit += channels)
    add_row_sums<false>(s, s.in[0] + unit * s.tile_lanes, s.in[0], channels, s.gradient + start, 1);
}

template <class T>
void gradient(const StepRows<T>& s) {
  const ir::Contract& contract = s.step->product()->contract;
  const std::size_t inputs = contract.geometry.channels;
  const std::size_t units = contract.geometry.filters;
  const std::size_t transposed = transposed_units(units, lanes<T>);
  T* const sums = s.gradient + contract.weights;
  if (transposed > 0) {
    const std::size_t stride = round_up(transposed, lanes<T>);
    store_rows(s.in[1], stride, s, s.spare, stride);
    const Product<T> product{.rows = inputs,
                             .columns = transposed,
                             .depth = s.rows,
                             .a = s.in[0],
                             .a_row_step = s.tile_lanes,
                             .b = s.spare,
                             .b_stride = stride,
                             .c = sums,
                             .c_row_step = units,
                             .beta = 1};
    host::multiply(&product);
  }
  for (std::size_t unit = transposed; unit < units; ++unit)
    add_row_sums<true>(s, s.in[0], s.in[1] + unit * s.tile_lanes, inputs, sums + unit, units);
}

template <class T>
void store_results(const StepRows<T>& s) {
  const auto& [port, to] = std::get<ir::Store>(s.step->operation);
  if (port == ir::Store::Port::losses) {
    for (const std::size_t which : {0, 1})
      store_column(s.in[which], s.rows, s.job->losses.template row<T>(which) + s.first);
    return;
  }
  const Matrix& rows = port == ir::Store::Port::outputs ? s.job->outputs : s.job->derivatives;
  store_rows(s.in[0], s.step->in[0].width, s, rows.row<T>(s.first) + s.job->direction * to.offset,
             rows.stride, to.stride);
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(rows_in_lanes::load_data, StepRows, load_rows)
FLATNET_KERNEL(rows_in_lanes::store_data, StepRows, store_results)
FLATNET_KERNEL(rows_in_lanes::add_to_gradient, StepRows, gradient)
FLATNET_KERNEL(rows_in_lanes::accumulate, StepRows, channel_sums)
