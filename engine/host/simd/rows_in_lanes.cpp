// With a row in each lane, a product multiplies whole vectors of rows by one weight at a time, straight from
// the flat array. Only loads, stores and the gradient have to transpose.
#include "core/basics.hpp"
#include "core/random.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rows_in_lanes.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// Deinterleaves `count` vectors of short rows, each `count` long, into a vector for each column. With as
/// many vectors as lanes, that is a transposition.
template <std::size_t count, class T>
HWY_INLINE void deinterleave([[maybe_unused]] std::array<Vector<T>, count>& vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (count > 1) {
#pragma GCC unroll 4
    for (std::size_t round = 0; round < hwy::CeilLog2(count); ++round) {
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

template <class T>
HWY_NOINLINE void transpose_lanes(const T* from, std::size_t from_stride, T* to, std::size_t to_stride) {
  std::array<Vector<T>, lanes<T>> block;
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes<T>; ++i, from += from_stride) block[i] = hn::LoadU(Tag<T>(), from);
  deinterleave<lanes<T>, T>(block);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes<T>; ++i, to += to_stride) hn::StoreU(block[i], Tag<T>(), to);
}

/// Loads a whole tile of consecutive rows whose width is a power of two, up to a vector.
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

  std::array<const T*, panel_width<T>> rows;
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

/// y[unit] = epilogue(bias[unit] + the sum of weights[unit * unit_step + k * depth_step] * x[k]).
template <class T>
struct LaneProduct {
  std::size_t units;
  std::size_t depth;
  const T* weights;
  std::size_t unit_step;
  std::size_t depth_step;
  const T* bias;
  const T* x;
  T* y;
  Epilogue epilogue;  ///< One that takes no more than a few operations.
  const T* other;     ///< What the epilogue reads, laid out as y.
};

/// Runs register tiles of so many units while they fit, and returns the first unit left over.
template <std::size_t height, std::size_t vectors, class T>
HWY_NOINLINE std::size_t unit_tiles(const LaneProduct<T>& product, std::size_t unit) {
  constexpr std::size_t tile_lanes = vectors * lanes<T>;
  constexpr std::size_t count = height * vectors;
  const LaneProduct<T> p = product;
  const Tag<T> tag;
  // Tiles of 4 and 4 beat tiles of 6 and 2, which has too few sums in flight.
  for (; unit + height <= p.units && !(height == 6 && p.units - unit == 8); unit += height) {
    std::array<Vector<T>, count> sums;
#pragma GCC unroll 24
    for (std::size_t j = 0; j < count; ++j)
      sums[j] = p.bias != nullptr ? splat(p.bias[unit + j / vectors]) : hn::Zero(tag);
    const T* weights = p.weights + unit * p.unit_step;
    const T* x = p.x;
    do {
      std::array<Vector<T>, vectors> values;
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) values[v] = hn::LoadU(tag, x + v * lanes<T>);
#pragma GCC unroll 8
      for (std::size_t i = 0; i < height; ++i) {
        const Vector<T> weight = splat(weights[i * p.unit_step]);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < vectors; ++v)
          sums[i * vectors + v] = hn::MulAdd(weight, values[v], sums[i * vectors + v]);
      }
      weights += p.depth_step;
      x += tile_lanes;
    } while (x != p.x + p.depth * tile_lanes);

    const auto other = [&](std::size_t j)
                           HWY_ATTR { return hn::LoadU(tag, p.other + unit * tile_lanes + j * lanes<T>); };
    T* const y = p.y + unit * tile_lanes;
    if (p.epilogue == Epilogue::none) {
#pragma GCC unroll 24
      for (std::size_t j = 0; j < count; ++j) hn::StoreU(sums[j], tag, y + j * lanes<T>);
    } else if (p.epilogue == Epilogue::relu) {
#pragma GCC unroll 24
      for (std::size_t j = 0; j < count; ++j) hn::StoreU(relu(sums[j]), tag, y + j * lanes<T>);
    } else if (p.epilogue == Epilogue::relu_backward) {
#pragma GCC unroll 24
      for (std::size_t j = 0; j < count; ++j) hn::StoreU(gate(other(j), sums[j]), tag, y + j * lanes<T>);
    } else if (p.epilogue == Epilogue::tanh_backward) {
#pragma GCC unroll 24
      for (std::size_t j = 0; j < count; ++j)
        hn::StoreU(hn::Mul(sums[j], hn::NegMulAdd(other(j), other(j), splat(T{1}))), tag, y + j * lanes<T>);
    } else {
#pragma GCC unroll 24
      for (std::size_t j = 0; j < count; ++j) hn::StoreU(hn::Mul(sums[j], other(j)), tag, y + j * lanes<T>);
    }
  }
  return unit;
}

template <std::size_t vectors, class T>
void all_unit_tiles(const LaneProduct<T>& p) {
  constexpr std::size_t tallest = vectors == 1 ? 8 : 6;
  std::size_t unit = unit_tiles<tallest, vectors>(p, 0);
  if (unit + 4 <= p.units) unit = unit_tiles<4, vectors>(p, unit);
  if (unit + 2 <= p.units) unit = unit_tiles<2, vectors>(p, unit);
  if (unit < p.units) unit_tiles<1, vectors>(p, unit);
}

template <class T, class Function>
HWY_INLINE void each_vector(const T* from, T* to, std::size_t count, const Function& function) {
#pragma GCC unroll 2
  for (std::size_t i = 0; i < count; i += lanes<T>)
    hn::StoreU(function(hn::LoadU(Tag<T>(), from + i)), Tag<T>(), to + i);
}

template <class T>
void dense(const StepRows<T>& s) {
  const FusedProduct& product = *s.step->product();
  const bool ahead = product.contract.role == ir::Contract::Role::forward;
  const std::size_t inputs = product.contract.geometry.channels;
  const std::size_t units = product.contract.geometry.filters;
  // These two are too long to unroll over a register tile.
  const bool afterwards = s.epilogue == Epilogue::tanh || s.epilogue == Epilogue::sigmoid;
  const LaneProduct<T> p{.units = ahead ? units : inputs,
                         .depth = ahead ? inputs : units,
                         .weights = s.weights + product.contract.weights,
                         .unit_step = ahead ? 1 : units,
                         .depth_step = ahead ? units : 1,
                         .bias = product.bias == none ? nullptr : s.weights + product.bias,
                         .x = s.in[0],
                         .y = s.out[0],
                         .epilogue = afterwards ? Epilogue::none : s.epilogue,
                         .other = s.step->in.size() > 1 ? s.in[1] : nullptr};
  if (s.tile_lanes == lanes<T>) {
    all_unit_tiles<1>(p);
  } else {
    all_unit_tiles<panel_vectors>(p);
  }
  const std::size_t count = p.units * s.tile_lanes;
  if (s.epilogue == Epilogue::tanh) {
    each_vector(p.y, s.out[0], count, [](Vector<T> x) HWY_ATTR { return math::tanh(x); });
  } else if (s.epilogue == Epilogue::sigmoid) {
    each_vector(p.y, s.out[0], count, [](Vector<T> x) HWY_ATTR { return math::sigmoid(x); });
  }
}

/// Adds to `count` places, `step` apart, the sums over the rows of a's units, or of their products with
/// the one unit at b.
template <bool weighted, class T>
void add_row_sums(const StepRows<T>& s, const T* a, const T* b, std::size_t count, T* to, std::size_t step) {
  const std::size_t tile_lanes = s.tile_lanes;
  const std::size_t rows = s.rows;
  const auto term = [&](std::size_t unit, std::size_t row) HWY_ATTR {
    const Vector<T> value = hn::LoadU(Tag<T>(), a + unit * tile_lanes + row);
    return weighted ? hn::Mul(value, hn::LoadU(Tag<T>(), b + row)) : value;
  };
  std::size_t unit = 0;
  // A square of sums folds into one vector in a third of the steps that its vectors would take one by one.
  for (; rows == panel_width<T> && step == 1 && unit + lanes<T> <= count; unit += lanes<T>) {
    std::array<Vector<T>, lanes<T>> sums;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < lanes<T>; ++i) {
      sums[i] = term(unit + i, 0);
#pragma GCC unroll 4
      for (std::size_t v = 1; v < panel_vectors; ++v)
        sums[i] = hn::Add(sums[i], term(unit + i, v * lanes<T>));
    }
#pragma GCC unroll 15
    for (std::size_t i = 0; i + 1 < lanes<T>; ++i) {
      std::array<Vector<T>, 2> pair{sums[2 * i % lanes<T>], sums[(2 * i + 1) % lanes<T>]};
      deinterleave<2, T>(pair);
      sums[i] = hn::Add(pair[0], pair[1]);
    }
    hn::StoreU(hn::Add(hn::LoadU(Tag<T>(), to + unit), sums[lanes<T> - std::min<std::size_t>(lanes<T>, 2)]),
               Tag<T>(), to + unit);
  }
  for (; unit < count; ++unit) {
    Vector<T> sum = splat(T{0});
    for (std::size_t row = 0; row < rows; row += lanes<T>)
      sum = hn::Add(sum, first_lanes(term(unit, row), rows - row, T{0}));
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
void any_product(const StepRows<T>& s) {
  s.step->product()->contract.role == ir::Contract::Role::gradient ? gradient(s) : dense(s);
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

template <class T>
void squares_and_slopes(const StepRows<T>& s) {
  const std::size_t tile_lanes = s.tile_lanes;
  const std::size_t end = s.step->in[0].width * tile_lanes;
  const Vector<T> scale = splat(static_cast<T>(s.job->loss_scale));
  const T* const outputs = s.in[0];
  const T* const targets = s.in[1];
  T* const sums = s.out[0];
  T* const slopes = s.out[1];
  for (std::size_t row = 0; row < tile_lanes; row += lanes<T>) {
    Vector<T> sum = splat(T{0});
    for (std::size_t cell = row; cell < end; cell += tile_lanes) {
      const Vector<T> error =
          hn::Sub(hn::LoadU(Tag<T>(), outputs + cell), hn::LoadU(Tag<T>(), targets + cell));
      sum = hn::Add(sum, hn::Mul(error, error));
      hn::StoreU(hn::Mul(scale, hn::Add(error, error)), Tag<T>(), slopes + cell);
    }
    hn::StoreU(sum, Tag<T>(), sums + row);
  }
}

// Plain loops, which the compiler vectorises for each instruction set.
template <class T>
void dropout_mask(const StepRows<T>& s) {
  const auto [layer, rate, pixels, channels] = std::get<ir::Mask>(s.step->operation);
  const std::size_t tile_lanes = s.tile_lanes;
  const std::uint32_t threshold = random::dropout_threshold(rate);
  const auto gain = static_cast<T>(1 / (1 - rate));
  const std::uint32_t layer_key = random::mix(s.job->dropout_key, static_cast<std::uint32_t>(layer));
  std::array<std::uint32_t, panel_width<T>> keys;
  for (std::size_t row = 0; row < keys.size(); ++row)
    keys[row] = random::mix(layer_key, s.job->place(s.first + std::min(row, s.rows - 1)));
  for (std::size_t i = 0; i < pixels * channels; ++i) {
    const auto unit = static_cast<std::uint32_t>(i % channels * pixels + i / channels);
    T* const y = s.out[0] + i * tile_lanes;
    for (std::size_t row = 0; row < tile_lanes; ++row)
      y[row] = random::mix(keys[row], unit) >= threshold ? gain : T{0};
  }
}

}  // namespace

void rows_load_data(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { load_rows(*arguments); });
}

void rows_store_data(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { store_results(*arguments); });
}

void rows_run_product(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { any_product(*arguments); });
}

void rows_accumulate(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { channel_sums(*arguments); });
}

void rows_squared_error(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { squares_and_slopes(*arguments); });
}

void rows_draw_mask(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { dropout_mask(*arguments); });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(rows_load_data);
HWY_EXPORT(rows_store_data);
HWY_EXPORT(rows_run_product);
HWY_EXPORT(rows_accumulate);
HWY_EXPORT(rows_squared_error);
HWY_EXPORT(rows_draw_mask);

void rows_in_lanes::load_data(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(rows_load_data)(rows); }
void rows_in_lanes::store_data(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(rows_store_data)(rows); }
void rows_in_lanes::run_product(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(rows_run_product)(rows); }
void rows_in_lanes::accumulate(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(rows_accumulate)(rows); }
void rows_in_lanes::squared_error(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(rows_squared_error)(rows); }
void rows_in_lanes::draw_mask(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(rows_draw_mask)(rows); }

}  // namespace flatnet::host
#endif
