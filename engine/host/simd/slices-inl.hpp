// Broadcasts into a block of elements, and reductions out of one, along the slices of an `ir::AxisView`.
#if defined(FLATNET_SLICES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FLATNET_SLICES_INL
#undef FLATNET_SLICES_INL
#else
#define FLATNET_SLICES_INL
#endif

#include <limits>

#include "host/simd/vector-inl.hpp"
#include "host/sum_order.hpp"
#include "ir/primitives.hpp"
#include "schedule/tuning.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {

/// Where the elements of one of a formula's registers are.
template <class T>
struct Operand {
  T* data;
  /// Is ANDed with each index. So 0 repeats one vector, and 2^n - 1 repeats 2^n elements.
  std::size_t mask;
  /// How many elements past the last may be touched. A partial vector is slow to store and then to load.
  std::size_t slack;

  /// Returns the vector at `element`, from which `left` elements remain.
  [[nodiscard]] HWY_INLINE Vector<T> at(std::size_t element, std::size_t left) const {
    return load(data + (element & mask), left >= lanes<T> ? lanes<T> : left + slack);
  }
};

/// What is reduced: some elements, or their products with `factors` if that is not null.
template <class T>
struct Reduced {
  Operand<T> elements;
  const Operand<T>* factors;
};

/// A block of elements: some whole runs, or part of one. A run is contiguous. If `axis.inner` is 1, a run is
/// a slice. Otherwise it has one element of each of `inner` slices, and `length` consecutive runs make up
/// those slices.
struct ElementBlock {
  ir::AxisView axis;
  std::size_t first_run;
  std::size_t runs;
  std::size_t first_column;
  std::size_t columns;

  [[nodiscard]] std::size_t size() const { return runs * columns; }
};

// The two broadcasts write whole vectors in order, so they write up to a vector past the block's end.

/// Fills a block with the one value that each of its slices has.
template <class T>
void broadcast_slices(const T* values, const ElementBlock& block, T* to) {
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

/// Fills `to` with the `count` elements from `start` on, in which each channel's value is repeated `run`
/// times.
template <class T>
void broadcast_channels(const T* values, std::size_t channels, std::size_t run, std::size_t start,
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

/// Folds the totals of one piece of some slices into their results. `excess` carries a sum's rounding error.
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

/// Where some slices are reduced to. `excess` and `partials` are scratch that lasts until the slices are
/// complete.
template <class T>
struct SliceTotals {
  SumOrder order;
  T* results;
  T* excess;    ///< One block long.
  T* partials;  ///< `partials_capacity` long.
};

/// The most partial sums of one reduction: one for each of a block's columns, or a vector's worth for each of
/// a tile's rows.
template <class T>
inline constexpr std::size_t partials_capacity =
    std::max(block_bytes / sizeof(T), lane_tile_vectors* lanes<T>* lanes<T>);

/// Reduces the lanes in the order of `merge_pairwise`, and returns the result in every lane.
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

/// Reduces slices whose elements lie side by side. The block has whole slices, or one piece of a slice.
template <bool is_max, class T, class Read>
HWY_INLINE void reduce_along(const Read at, const ElementBlock block, const SliceTotals<T> to) {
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

/// Reduces with a slice in each lane. A block may end anywhere in a piece, so the partial sums are kept in
/// memory.
template <bool is_max, class T, class Read>
HWY_INLINE void reduce_across(const Read at, const ElementBlock block, const SliceTotals<T> to) {
  const std::size_t columns = block.columns;
  const std::size_t length = block.axis.length;
  const std::size_t partials = to.order.partials;
  const auto partial = [&](std::size_t k) { return to.partials + k * round_up(columns, lanes<T>); };
  const auto add_to = [](T* sums, Vector<T> values) HWY_ATTR {
    hn::StoreU(combined<is_max>(hn::LoadU(Tag<T>(), sums), values), Tag<T>(), sums);
  };
  for (std::size_t run = 0, height = 0; run < block.runs; run += height) {
    const std::size_t outer = block.axis.outer == 1 ? 0 : (block.first_run + run) / length;
    const std::size_t in_slice = block.first_run + run - outer * length;
    const std::size_t in_piece = in_slice & (to.order.piece - 1);
    const std::size_t piece = std::min(to.order.piece, length - (in_slice - in_piece));
    height = std::min(piece - in_piece, block.runs - run);
    for (std::size_t first = 0; first < std::min(partials, height); ++first) {
      T* const own = partial((in_piece + first) & (partials - 1));
      const std::size_t start = (run + first) * columns;
      const bool goes_on = in_piece + first >= partials;
      if (goes_on && first + partials >= height) {
        // Long slices of a wide tile spend most of their time here, with one element for each partial sum.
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
      fold_in<is_max>(hn::LoadU(Tag<T>(), partial(0) + i), in_slice == in_piece, results + i, to.excess + i,
                      columns - i);
  }
}

template <bool is_max, bool multiplies, class T>
void reduce_slices_as(const Operand<T> a, const Operand<T> b, const ElementBlock& block,
                      const SliceTotals<T>& to) {
  const std::size_t size = block.size();
  const auto at = [=](std::size_t element) HWY_ATTR {
    return multiplies ? hn::Mul(a.at(element, size - element), b.at(element, size - element))
                      : a.at(element, size - element);
  };
  block.axis.inner == 1 ? reduce_along<is_max>(at, block, to) : reduce_across<is_max>(at, block, to);
}

template <class T>
HWY_INLINE void reduce_slices(ir::Reduction::Kind kind, Reduced<T> values, const ElementBlock& block,
                              const SliceTotals<T>& to) {
  switch (kind) {
    case ir::Reduction::Kind::sum:
      if (values.factors != nullptr)
        return reduce_slices_as<false, true>(values.elements, *values.factors, block, to);
      return reduce_slices_as<false, false>(values.elements, values.elements, block, to);
    case ir::Reduction::Kind::max:
      return reduce_slices_as<true, false>(values.elements, values.elements, block, to);
  }
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
