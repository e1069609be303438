// With a row in each lane, a product multiplies whole vectors of rows by one weight at a time, straight from
// the flat array. Only loads, stores and the gradient have to turn rows into lanes or back.
#include "core/basics.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/lane_products.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// Deals `count` vectors of short rows, each `count` long, into a vector for each column. With as many
/// vectors as lanes, that is a transposition.
template <std::size_t count, class T>
HWY_INLINE void deal([[maybe_unused]] std::array<Vector<T>, count>& vectors) {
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
HWY_NOINLINE void turn_square(const T* from, std::size_t from_stride, T* to, std::size_t to_stride) {
  std::array<Vector<T>, lanes<T>> block;
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes<T>; ++i, from += from_stride) block[i] = hn::LoadU(Tag<T>(), from);
  deal<lanes<T>, T>(block);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes<T>; ++i, to += to_stride) hn::StoreU(block[i], Tag<T>(), to);
}

/// Loads a whole tile of consecutive rows whose width is a power of two, up to a vector.
template <std::size_t width, class T>
bool load_narrow_rows(const T* from, std::size_t columns, T* to, std::size_t line) {
  if constexpr (width > 1) {
    if (columns < width) return load_narrow_rows<width / 2>(from, columns, to, line);
  }
  if (columns != width) return false;
  for (std::size_t row = 0; row < line; row += lanes<T>) {
    std::array<Vector<T>, width> block;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < width; ++i) block[i] = hn::LoadU(Tag<T>(), from + row * width + i * lanes<T>);
    deal<width, T>(block);
#pragma GCC unroll 16
    for (std::size_t i = 0; i < width; ++i) hn::StoreU(block[i], Tag<T>(), to + i * line + row);
  }
  return true;
}

template <class T>
void load_rows(const Matrix& data, const StepRows<T>& s) {
  const std::size_t width = s.step->lines.length;
  const std::size_t line = s.line;
  T* const to = s.out[0];
  const std::int64_t* const order = s.job->order.template row<std::int64_t>();
  if (order == nullptr && s.rows == line && data.stride == width &&
      load_narrow_rows<lanes<T>>(data.row<T>(s.first), width, to, line))
    return;

  std::array<const T*, panel_width<T>> rows;
  const T* const base = data.row<T>();
  const auto row_at = [&](std::size_t row) {
    return base + (order != nullptr ? static_cast<std::size_t>(order[row]) : row) * data.stride;
  };
  for (std::size_t row = 0; row < line; ++row) rows[row] = row_at(s.first + std::min(row, s.rows - 1));
  // The next tile's rows arrive while this one is worked on.
  for (std::size_t row = s.first + s.rows; row < std::min(s.job->rows, s.first + 2 * s.rows); ++row) {
    for (std::size_t column = 0; column < width; column += 64 / sizeof(T))
      __builtin_prefetch(row_at(row) + column, 0, 2);
  }
  if (width <= 2) {
    for (std::size_t column = 0; column < width; ++column) {
      for (std::size_t row = 0; row < line; ++row) to[column * line + row] = rows[row][column];
    }
    return;
  }
  for (std::size_t row = 0; row < line; row += lanes<T>) {
    for (std::size_t column = 0; column < width; column += lanes<T>) {
      if (order == nullptr && row + lanes<T> <= s.rows && column + lanes<T> <= width) {
        turn_square(rows[row] + column, data.stride, to + column * line + row, line);
        continue;
      }
      std::array<Vector<T>, lanes<T>> block;
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes<T>; ++i) block[i] = load(rows[row + i] + column, width - column);
      deal<lanes<T>, T>(block);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes<T>; ++i) {
        if (column + i < width) hn::StoreU(block[i], Tag<T>(), to + (column + i) * line + row);
      }
    }
  }
}

/// Writes the tile's rows `stride` apart, and their values `step` apart.
template <class T>
void store_rows(const T* from, std::size_t width, const StepRows<T>& s, T* to, std::size_t stride,
                std::size_t step = 1) {
  const std::size_t line = s.line;
  const std::size_t rows = s.rows;
  if (width == 1 && stride == 1) {
    for (std::size_t row = 0; row < rows; row += lanes<T>)
      store(hn::LoadU(Tag<T>(), from + row), to + row, rows - row);
    return;
  }
  if (width % lanes<T> == 0 && rows == line && step == 1) {
    for (std::size_t row = 0; row < rows; row += lanes<T>) {
      for (std::size_t column = 0; column < width; column += lanes<T>)
        turn_square(from + column * line + row, line, to + row * stride + column, stride);
    }
    return;
  }
  if (width <= 2 || step != 1) {
    for (std::size_t column = 0; column < width; ++column) {
      for (std::size_t row = 0; row < rows; ++row)
        to[row * stride + column * step] = from[column * line + row];
    }
    return;
  }
  for (std::size_t row = 0; row < rows; row += lanes<T>) {
    for (std::size_t column = 0; column < width; column += lanes<T>) {
      std::array<Vector<T>, lanes<T>> block;
      // Lines past the slot's last are other scratch, and are not stored.
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes<T>; ++i)
        block[i] = hn::LoadU(Tag<T>(), from + (column + i) * line + row);
      deal<lanes<T>, T>(block);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes<T>; ++i) {
        if (row + i < rows) store(block[i], to + (row + i) * stride + column, width - column);
      }
    }
  }
}

/// y[unit] = finish(bias[unit] + the sum of weights[unit * unit_step + k * depth_step] * x[k]).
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
  Finish finish;   ///< Up to `times`.
  const T* other;  ///< What the finish reads, laid out as y.
};

/// Runs register tiles of so many units while they fit, and returns the first unit left over.
template <std::size_t height, std::size_t vectors, class T>
HWY_NOINLINE std::size_t unit_tiles(const LaneProduct<T>& product, std::size_t unit) {
  constexpr std::size_t line = vectors * lanes<T>;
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
      x += line;
    } while (x != p.x + p.depth * line);

    const auto other = [&](std::size_t j)
                           HWY_ATTR { return hn::LoadU(tag, p.other + unit * line + j * lanes<T>); };
    T* const y = p.y + unit * line;
    if (p.finish == Finish::none) {
#pragma GCC unroll 24
      for (std::size_t j = 0; j < count; ++j) hn::StoreU(sums[j], tag, y + j * lanes<T>);
    } else if (p.finish == Finish::relu) {
#pragma GCC unroll 24
      for (std::size_t j = 0; j < count; ++j) hn::StoreU(relu(sums[j]), tag, y + j * lanes<T>);
    } else if (p.finish == Finish::relu_backward) {
#pragma GCC unroll 24
      for (std::size_t j = 0; j < count; ++j) hn::StoreU(gate(other(j), sums[j]), tag, y + j * lanes<T>);
    } else if (p.finish == Finish::tanh_backward) {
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
  const Step& step = *s.step;
  const bool ahead = step.kind == StepKind::product;
  const std::size_t inputs = step.geometry.channels;
  const std::size_t units = step.geometry.filters;
  const bool finishes = s.finish <= Finish::times && s.out[1] == nullptr;
  const LaneProduct<T> p{.units = ahead ? units : inputs,
                         .depth = ahead ? inputs : units,
                         .weights = s.weights + step.weights,
                         .unit_step = ahead ? 1 : units,
                         .depth_step = ahead ? units : 1,
                         .bias = step.bias == none ? nullptr : s.weights + step.bias,
                         .x = s.in[0],
                         .y = s.out[1] != nullptr ? s.out[1] : s.out[0],
                         .finish = finishes ? s.finish : Finish::none,
                         .other = s.in[s.finish == Finish::times ? 1 : 2]};
  if (s.line == lanes<T>) {
    all_unit_tiles<1>(p);
  } else {
    all_unit_tiles<panel_vectors>(p);
  }
  const std::size_t count = p.units * s.line;
  if (s.finish == Finish::tanh) {
    each_vector(p.y, s.out[0], count, [](Vector<T> x) HWY_ATTR { return math::tanh(x); });
  } else if (s.finish == Finish::sigmoid) {
    each_vector(p.y, s.out[0], count, [](Vector<T> x) HWY_ATTR { return math::sigmoid(x); });
  } else if (!finishes) {
    run_formula(s, p.y, count);
  }
}

/// Adds to `count` places, `step` apart, the sums over the rows of a's lines, or of their products with b's,
/// which lie `b_step` apart.
template <bool weighted, class T>
void add_row_sums(const StepRows<T>& s, const T* a, const T* b, std::size_t b_step, std::size_t count, T* to,
                  std::size_t step) {
  const std::size_t line = s.line;
  const std::size_t rows = s.rows;
  const auto term = [&](std::size_t unit, std::size_t row) HWY_ATTR {
    const Vector<T> value = hn::LoadU(Tag<T>(), a + unit * line + row);
    return weighted ? hn::Mul(value, hn::LoadU(Tag<T>(), b + unit * b_step + row)) : value;
  };
  std::size_t unit = 0;
  // A square of sums folds into one vector in a third of the steps that its lines would take one by one.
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
      deal<2, T>(pair);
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
  const std::size_t channels = s.step->lines.length;
  T* const sums = s.gradient + s.step->weights;
  for (std::size_t at = 0; at < s.step->lines.size() * s.line; at += channels * s.line) {
    if (s.in[1] != nullptr) {
      add_row_sums<true>(s, s.in[0] + at, s.in[1] + at, s.line, channels, sums, 1);
    } else {
      add_row_sums<false>(s, s.in[0] + at, s.in[0], 0, channels, sums, 1);
    }
  }
}

template <class T>
void gradient(const StepRows<T>& s) {
  const std::size_t inputs = s.step->geometry.channels;
  const std::size_t units = s.step->geometry.filters;
  const std::size_t turned = turned_units(units, lanes<T>);
  T* const sums = s.gradient + s.step->weights;
  if (turned > 0) {
    const std::size_t stride = round_up(turned, lanes<T>);
    store_rows(s.in[1], stride, s, s.spare, stride);
    const Product<T> product{.rows = inputs,
                             .columns = turned,
                             .depth = s.rows,
                             .a = s.in[0],
                             .a_row_step = s.line,
                             .b = s.spare,
                             .b_stride = stride,
                             .c = sums,
                             .c_row_step = units,
                             .beta = 1};
    host::multiply(&product);
  }
  for (std::size_t unit = turned; unit < units; ++unit)
    add_row_sums<true>(s, s.in[0], s.in[1] + unit * s.line, 0, inputs, sums + unit, units);
}

template <class T>
void run_step(const StepRows<T>& s) {
  const Job& job = *s.job;
  const Step& step = *s.step;
  switch (step.kind) {
    case StepKind::load_inputs: return load_rows(job.inputs, s);
    case StepKind::load_targets: return load_rows(job.targets, s);
    case StepKind::store_outputs:
      return store_rows(s.in[0], step.lines.length, s, job.outputs.row<T>(s.first), job.outputs.stride);
    case StepKind::store_derivatives:
      return store_rows(s.in[0], step.lines.length, s,
                        job.derivatives.row<T>(s.first) + job.direction * step.to.offset,
                        job.derivatives.stride, step.to.stride);
    case StepKind::channel_sums: return channel_sums(s);
    case StepKind::product_gradient: return gradient(s);
    default: return dense(s);
  }
}

}  // namespace

void run_lane_product(Typed<StepRows> rows) {
  rows.pass_to([](const auto* arguments) HWY_ATTR { run_step(*arguments); });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(run_lane_product);

void run_lane_product(Typed<StepRows> rows) { HWY_DYNAMIC_DISPATCH(run_lane_product)(rows); }

}  // namespace flatnet::host
#endif
