// Broadcasts into a block of cells, and reductions out of one.
#if defined(FLATNET_LINES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FLATNET_LINES_INL
#undef FLATNET_LINES_INL
#else
#define FLATNET_LINES_INL
#endif

#include <limits>

#include "host/simd/vector-inl.hpp"
#include "host/sum_order.hpp"
#include "ir/primitives.hpp"
#include "schedule/tuning.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {

/// Where a block's cells are.
template <class T>
struct Operand {
  T* data;
  /// Of each index: 0 repeats one vector, and a power of two less 1 repeats so many cells.
  std::size_t mask;
  /// Cells past the last that may be touched. A partial vector is slow to store and then to load.
  std::size_t slack;

  /// The vector at `cell`, where `left` cells remain.
  [[nodiscard]] HWY_INLINE Vector<T> at(std::size_t cell, std::size_t left) const {
    return load(data + (cell & mask), left >= lanes<T> ? lanes<T> : left + slack);
  }
};

/// What is reduced: some cells, or their products with others.
template <class T>
struct Terms {
  Operand<T> cells;
  const Operand<T>* factors;
};

/// Some whole runs of cells, or part of one. A run is a line if `lines.inner` is 1. Otherwise it has one cell
/// of each of `inner` lines, and `length` runs in a row make up those lines.
struct CellBlock {
  ir::AxisView axis;
  std::size_t first_run;
  std::size_t runs;
  std::size_t first_column;
  std::size_t columns;

  [[nodiscard]] std::size_t size() const { return runs * columns; }
};

// The two spreads write whole vectors, in order, so up to a vector past the block's end.

template <class T>
void spread_lines(const T* values, const CellBlock& block, T* to) {
  const std::size_t columns = block.columns;
  if (block.axis.inner == 1) {
    for (std::size_t run = 0; run < block.runs; ++run, to += columns) {
      const Vector<T> value = splat(values[block.first_run + run]);
      for (std::size_t i = 0; i < columns; i += lanes<T>) hn::StoreU(value, Tag<T>(), to + i);
    }
    return;
  }
  for (std::size_t run = block.first_run; run < block.first_run + block.runs; ++run, to += columns) {
    const T* const from = values + run / block.axis.length * block.axis.inner + block.first_column;
    for (std::size_t i = 0; i < columns; i += lanes<T>)
      hn::StoreU(load(from + i, columns - i), Tag<T>(), to + i);
  }
}

/// The cells from `start` on, where each channel's value fills `run` of them in turn.
template <class T>
void spread_channels(const T* values, std::size_t channels, std::size_t run, std::size_t start,
                     std::size_t count, T* to) {
  std::size_t channel = start == 0 ? 0 : start / run % channels;
  if (run > 1) {
    for (std::size_t done = 0; done < count;
         done += run, channel = channel + 1 == channels ? 0 : channel + 1) {
      const Vector<T> value = splat(values[channel]);
      for (std::size_t i = 0; i < run; i += lanes<T>) hn::StoreU(value, Tag<T>(), to + done + i);
    }
    return;
  }
  // A partial load may be slow, so the last vector of the channels is loaded once.
  const std::size_t whole = (channels - 1) / lanes<T> * lanes<T>;
  const Vector<T> last = load(values + whole, channels - whole);
  std::size_t done = channel == 0 ? 0 : std::min(count, channels - channel);
  std::copy_n(values + channel, done, to);
  for (; done < count; done += channels) {
    for (std::size_t i = 0; i < std::min(whole, count - done); i += lanes<T>)
      hn::StoreU(hn::LoadU(Tag<T>(), values + i), Tag<T>(), to + done + i);
    if (done + whole < count) hn::StoreU(last, Tag<T>(), to + done + whole);
  }
}

template <bool is_max, class V>
HWY_INLINE V combined(V a, V b) {
  return is_max ? larger(a, b) : hn::Add(a, b);
}

/// Folds a piece of some lines into their results. A sum's rounding error is carried in `excess`.
template <bool is_max, class T>
HWY_INLINE void fold_in(Vector<T> part, bool first, T* results, T* excess, std::size_t count) {
  CompensatedSum<T> total{part, splat(T{0})};
  if (!first && is_max) total.sum = larger(load(results, count), part);
  if (!first && !is_max) {
    total = {load(results, count), hn::LoadU(Tag<T>(), excess)};
    total.add(part);
  }
  store(total.sum, results, count);
  hn::StoreU(total.excess, Tag<T>(), excess);
}

/// Where some lines are reduced to. The two kinds of scratch last until the lines are complete.
template <class T>
struct LineTotals {
  SumOrder order;
  T* results;
  T* excess;    ///< A block.
  T* partials;  ///< With `partials_room` values.
};

/// A block's columns have one partial sum each, but a tile's rows have one for each lane.
template <class T>
inline constexpr std::size_t partials_room =
    std::max(block_bytes / sizeof(T), lane_tile_vectors* lanes<T>* lanes<T>);

/// Gives every lane what `merge_pairwise` makes of the lanes.
template <bool is_max, class T>
HWY_INLINE Vector<T> merged_lanes(Vector<T> values) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (std::size_t span = 1; span < lanes<T>; span *= 2)
    values =
        combined<is_max>(hn::ConcatEven(Tag<T>(), values, values), hn::ConcatOdd(Tag<T>(), values, values));
#endif
  return values;
}

/// For lines whose cells lie side by side. The block has whole lines, or one piece of a line.
template <bool is_max, class T, class Term>
HWY_INLINE void reduce_along(const Term at, const CellBlock block, const LineTotals<T> to) {
  constexpr T neutral = is_max ? -std::numeric_limits<T>::infinity() : -T{0};
  const std::size_t columns = block.columns;
  for (std::size_t run = 0; run < block.runs; ++run) {
    Vector<T> total = first_lanes(at(run * columns), columns, neutral);
    for (std::size_t i = lanes<T>; i < columns; i += lanes<T>)
      total = combined<is_max>(total, first_lanes(at(run * columns + i), columns - i, neutral));
    total = merged_lanes<is_max, T>(total);
    T* const result = to.results + block.first_run + run;
    if (columns == block.axis.length) {
      *result = hn::GetLane(total);
    } else {
      fold_in<is_max>(total, block.first_column == 0, result, to.excess, 1);
    }
  }
}

/// For a line in each lane. A block may end anywhere in a piece, so the partial sums wait in memory.
template <bool is_max, class T, class Term>
HWY_INLINE void reduce_across(const Term at, const CellBlock block, const LineTotals<T> to) {
  const std::size_t columns = block.columns;
  const std::size_t length = block.axis.length;
  const std::size_t partials = to.order.partials;
  const auto partial = [&](std::size_t k) { return to.partials + k * round_up(columns, lanes<T>); };
  const auto add_to = [](T* sums, Vector<T> terms) HWY_ATTR {
    hn::StoreU(combined<is_max>(hn::LoadU(Tag<T>(), sums), terms), Tag<T>(), sums);
  };
  for (std::size_t run = 0, height = 0; run < block.runs; run += height) {
    const std::size_t outer = block.axis.outer == 1 ? 0 : (block.first_run + run) / length;
    const std::size_t in_line = block.first_run + run - outer * length;
    const std::size_t in_piece = in_line & (to.order.piece - 1);
    const std::size_t piece = std::min(to.order.piece, length - (in_line - in_piece));
    height = std::min(piece - in_piece, block.runs - run);
    for (std::size_t first = 0; first < std::min(partials, height); ++first) {
      T* const own = partial((in_piece + first) & (partials - 1));
      const std::size_t start = (run + first) * columns;
      const bool goes_on = in_piece + first >= partials;
      if (goes_on && first + partials >= height) {
        // Long lines of a wide tile spend most of their time here, with one term for each partial sum.
        for (std::size_t i = 0; i < columns; i += lanes<T>) add_to(own + i, at(start + i));
        continue;
      }
      for (std::size_t i = 0; i < columns; i += lanes<T>) {
        Vector<T> total = at(start + i);
        if (goes_on) total = combined<is_max>(hn::LoadU(Tag<T>(), own + i), total);
        for (std::size_t k = partials; first + k < height; k += partials)
          total = combined<is_max>(total, at(start + k * columns + i));
        hn::StoreU(total, Tag<T>(), own + i);
      }
    }
    if (in_piece + height < piece) continue;
    merge_pairwise(std::min(partials, piece), [&](std::size_t a, std::size_t b) HWY_ATTR {
      for (std::size_t i = 0; i < columns; i += lanes<T>)
        add_to(partial(a) + i, hn::LoadU(Tag<T>(), partial(b) + i));
    });
    T* const results = to.results + outer * block.axis.inner + block.first_column;
    for (std::size_t i = 0; i < columns; i += lanes<T>)
      fold_in<is_max>(hn::LoadU(Tag<T>(), partial(0) + i), in_line == in_piece, results + i, to.excess + i,
                      columns - i);
  }
}

template <bool is_max, bool multiplies, class T>
void reduce_lines_as(const Operand<T> a, const Operand<T> b, const CellBlock& block,
                     const LineTotals<T>& to) {
  const std::size_t size = block.size();
  const auto at = [=](std::size_t cell) HWY_ATTR {
    return multiplies ? hn::Mul(a.at(cell, size - cell), b.at(cell, size - cell)) : a.at(cell, size - cell);
  };
  block.axis.inner == 1 ? reduce_along<is_max>(at, block, to) : reduce_across<is_max>(at, block, to);
}

template <class T>
HWY_INLINE void reduce_lines(ir::Reduction::Kind kind, Terms<T> terms, const CellBlock& block,
                             const LineTotals<T>& to) {
  switch (kind) {
    case ir::Reduction::Kind::sum:
      if (terms.factors != nullptr)
        return reduce_lines_as<false, true>(terms.cells, *terms.factors, block, to);
      return reduce_lines_as<false, false>(terms.cells, terms.cells, block, to);
    case ir::Reduction::Kind::max: return reduce_lines_as<true, false>(terms.cells, terms.cells, block, to);
  }
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
