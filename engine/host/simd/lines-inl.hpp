// Broadcasts into a block of cells, and reductions out of one.
#if defined(FLATNET_LINES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FLATNET_LINES_INL
#undef FLATNET_LINES_INL
#else
#define FLATNET_LINES_INL
#endif

#include <limits>

#include "host/simd/vector-inl.hpp"
#include "ir/primitives.hpp"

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
  ir::Lines lines;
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
  if (block.lines.inner == 1) {
    for (std::size_t run = 0; run < block.runs; ++run, to += columns) {
      const Vector<T> value = splat(values[block.first_run + run]);
      for (std::size_t i = 0; i < columns; i += lanes<T>) hn::StoreU(value, Tag<T>(), to + i);
    }
    return;
  }
  for (std::size_t run = block.first_run; run < block.first_run + block.runs; ++run, to += columns) {
    const T* const from = values + run / block.lines.length * block.lines.inner + block.first_column;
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

/// Folds a block's part of some lines into their results. A sum's rounding error is carried in `excess`.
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

template <bool is_max, bool multiplies, class T>
void reduce_lines_as(const Operand<T> a, const Operand<T> b, const CellBlock& block, T* results, T* excess) {
  const std::size_t columns = block.columns;
  const std::size_t size = block.size();
  const auto term = [=](std::size_t cell, std::size_t left) HWY_ATTR {
    return multiplies ? hn::Mul(a.at(cell, left), b.at(cell, left)) : a.at(cell, left);
  };
  const auto at = [=](std::size_t cell) HWY_ATTR { return term(cell, size - cell); };
  if (block.lines.inner == 1) {
    constexpr T neutral = is_max ? -std::numeric_limits<T>::infinity() : 0;
    for (std::size_t run = 0; run < block.runs; ++run) {
      Vector<T> total = first_lanes(at(run * columns), columns, neutral);
      for (std::size_t i = lanes<T>; i < columns; i += lanes<T>)
        total = combined<is_max>(total, first_lanes(at(run * columns + i), columns - i, neutral));
      T part = is_max ? hn::GetLane(hn::MaxOfLanes(Tag<T>(), total)) : sum_of_lanes(total);
      if (is_max && !hn::AllFalse(Tag<T>(), hn::IsNaN(total))) part = std::numeric_limits<T>::quiet_NaN();
      T* const result = results + block.first_run + run;
      if (columns == block.lines.length) {
        *result = part;
      } else {
        fold_in<is_max>(splat(part), block.first_column == 0, result, excess, 1);
      }
    }
    return;
  }
  // This is all that a tile with a row in each lane needs for a few outputs.
  if (block.lines.outer == 1 && block.runs == block.lines.length && columns == block.lines.inner &&
      columns % lanes<T> == 0) {
    for (std::size_t i = 0; i < columns; i += lanes<T>) {
      Vector<T> total = term(i, lanes<T>);
      for (std::size_t cell = i + columns; cell < size; cell += columns)
        total = combined<is_max>(total, term(cell, lanes<T>));
      hn::StoreU(total, Tag<T>(), results + i);
    }
    return;
  }
  for (std::size_t run = 0, height = 0; run < block.runs; run += height) {
    const std::size_t outer = block.lines.outer == 1 ? 0 : (block.first_run + run) / block.lines.length;
    const std::size_t done = block.first_run + run - outer * block.lines.length;
    height = std::min(block.lines.length - done, block.runs - run);
    for (std::size_t i = 0; i < columns; i += lanes<T>) {
      Vector<T> total = at(run * columns + i);
      for (std::size_t k = 1; k < height; ++k) total = combined<is_max>(total, at((run + k) * columns + i));
      fold_in<is_max>(total, done == 0, results + outer * block.lines.inner + block.first_column + i,
                      excess + i, columns - i);
    }
  }
}

/// `excess` is a block that lasts until the lines are complete.
template <class T>
HWY_INLINE void reduce_lines(ir::Reduction::Kind kind, Terms<T> terms, const CellBlock& block, T* results,
                             T* excess) {
  switch (kind) {
    case ir::Reduction::Kind::sum:
      if (terms.factors != nullptr)
        return reduce_lines_as<false, true>(terms.cells, *terms.factors, block, results, excess);
      return reduce_lines_as<false, false>(terms.cells, terms.cells, block, results, excess);
    case ir::Reduction::Kind::max:
      return reduce_lines_as<true, false>(terms.cells, terms.cells, block, results, excess);
  }
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
