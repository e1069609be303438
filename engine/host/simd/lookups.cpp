// Finds the corners of a hash grid's cells, and reads lookup weights, for either layout of a tile.
#include <bit>
#include <cstring>
#include <limits>

#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/lookups.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// The corners of this many rows are computed together, by plain loops that the compiler vectorises.
constexpr std::size_t rows_together = 16;
using Numbers = std::array<std::uint32_t, rows_together>;

/// Writes the entry of each corner of each row's cell in one level. Rows lie `cell_step` apart in `cells` and
/// `entry_step` apart in `entries`. `whole` says that there are `rows_together` rows, and both steps are 1.
template <std::size_t axes, bool whole, class T>
HWY_INLINE void level_corners(const ir::Corners::Level level, const std::array<const T*, axes>& cells,
                              std::size_t cell_step, std::size_t rows, T* entries, std::size_t entry_step,
                              std::size_t corner_step) {
  constexpr auto farthest = static_cast<T>(ir::Corners::farthest_cell);
  const std::size_t count = whole ? rows_together : rows;
  std::array<Numbers, axes> near{};
  for (std::size_t axis = 0; axis < axes; ++axis) {
#pragma GCC unroll 1
    for (std::size_t r = 0; r < count; ++r) {
      const T cell = cells[axis][whole ? r : r * cell_step];
      const T above = cell > -farthest ? cell : -farthest;
      near[axis][r] =
          static_cast<std::uint32_t>(static_cast<std::int32_t>(above < farthest ? above : farthest)) *
          level.strides[axis];
    }
  }
  const std::uint32_t mask = std::has_single_bit(level.entries) ? level.entries - 1 : ~0U;
  for (std::size_t corner = 0; corner < (1U << axes); ++corner, entries += corner_step) {
    Numbers index;
    std::uint32_t largest = 0;
#pragma GCC unroll 1
    for (std::size_t r = 0; r < rows_together; ++r) {
      std::uint32_t sum = 0;
      std::uint32_t hash = 0;
      for (std::size_t axis = 0; axis < axes; ++axis) {
        const std::uint32_t scaled = near[axis][r] + ((corner >> axis & 1U) != 0 ? level.strides[axis] : 0);
        sum += scaled;
        hash ^= scaled;
      }
      index[r] = (level.hashed ? hash : sum) & mask;
      largest = std::max(largest, index[r]);
    }
    for (std::size_t r = 0; largest >= level.entries && r < count; ++r) index[r] %= level.entries;
#pragma GCC unroll 1
    for (std::size_t r = 0; r < count; ++r)
      entries[whole ? r : r * entry_step] = static_cast<T>(static_cast<std::int32_t>(index[r]));
  }
}

template <std::size_t axes = ir::Corners::most_axes, class T>
void grid_corners(const StepRows<T>& s) {
  if constexpr (axes > 1) {
    if (s.step->in.size() < axes) return grid_corners<axes - 1>(s);
  }
  const auto& levels = std::get<ir::Corners>(s.step->operation).levels;
  const std::size_t cell_step = s.row_step(levels.size());
  const std::size_t entry_step = s.row_step(levels.size() << axes);
  for (std::size_t first = 0; first < s.all_rows(); first += rows_together) {
    const std::size_t rows = std::min(rows_together, s.all_rows() - first);
    for (std::size_t level = 0; level < levels.size(); ++level) {
      std::array<const T*, axes> cells;
      for (std::size_t axis = 0; axis < axes; ++axis)
        cells[axis] = s.in[axis] + level * s.inner() + first * cell_step;
      T* const entries = s.out[0] + level * s.inner() + first * entry_step;
      if (s.tile_lanes != 0 && rows == rows_together) {
        level_corners<axes, true>(levels[level], cells, 1, rows, entries, 1, levels.size() * s.inner());
      } else {
        level_corners<axes, false>(levels[level], cells, cell_step, rows, entries, entry_step,
                                   levels.size() * s.inner());
      }
    }
  }
}

template <class T>
constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();

template <class T>
HWY_INLINE bool is_entry(T index, Range part) {
  return index >= 0 && index < static_cast<T>(part.count);
}

constexpr std::size_t references_together = 4;

/// Some of the references of one bag, for all of a tile's rows. A reference is an entry's index with a
/// factor. Consecutive references lie `step` apart.
template <class T>
struct LaneReferences {
  const T* weights;
  std::size_t features;
  std::size_t entries;
  const T* indexes;
  const T* factors;
  std::size_t count;
  std::size_t step;
};

/// Adds the entries, times their factors, to the sums of `width` neighbouring features. Plain moves
/// fetch each row's features together, which is faster than a gather instruction for each feature. Many will
/// miss the nearer caches, so they all start before any result is used.
template <std::size_t width, class T>
HWY_INLINE void add_references(const LaneReferences<T> references, std::size_t tile_lanes, bool are_first,
                               T* sums) {
  constexpr std::size_t most = references_together * lane_tile_vectors * lanes<T>;
  const Tag<T> tag;
  const hn::Rebind<std::int32_t, Tag<T>> whole;
  const auto step = hn::Set(whole, static_cast<std::int32_t>(references.features));
  HWY_ALIGN std::array<std::int32_t, most> starts;
  HWY_ALIGN std::array<T, most> factors;
  for (std::size_t reference = 0; reference < references.count; ++reference) {
    for (std::size_t r = 0; r < tile_lanes; r += lanes<T>) {
      const Vector<T> index = hn::LoadU(tag, references.indexes + reference * references.step + r);
      const auto inside =
          hn::And(hn::Ge(index, splat(T{0})), hn::Lt(index, splat(static_cast<T>(references.entries))));
      const std::size_t at = reference * tile_lanes + r;
      if constexpr (std::is_same_v<T, float>) {
        hn::StoreU(hn::Mul(hn::ConvertTo(whole, hn::IfThenElseZero(inside, index)), step), whole,
                   &starts[at]);
      } else {
        hn::StoreU(hn::Mul(hn::DemoteTo(whole, hn::IfThenElseZero(inside, index)), step), whole, &starts[at]);
      }
      hn::StoreU(hn::IfThenElse(inside, hn::LoadU(tag, references.factors + reference * references.step + r),
                                splat(not_a_number<T>)),
                 tag, &factors[at]);
    }
  }
  HWY_ALIGN std::array<T, most * width> fetched;
  // Otherwise g++ loads the starts as a vector, and takes longer to pick them out of it.
  const volatile std::int32_t* const each_start = starts.data();
  for (std::size_t at = 0; at < references.count * tile_lanes; at += lanes<T>) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < lanes<T>; ++i)
      std::memcpy(&fetched[(at + i) * width], references.weights + each_start[at + i], width * sizeof(T));
  }
  for (std::size_t r = 0; r < tile_lanes; r += lanes<T>) {
    std::array<Vector<T>, width> own;
    for (std::size_t f = 0; f < width; ++f)
      own[f] = are_first ? splat(T{0}) : hn::LoadU(tag, sums + f * tile_lanes + r);
    for (std::size_t at = r; at < references.count * tile_lanes; at += tile_lanes) {
      std::array<Vector<T>, width> values;
      for (std::size_t f = 0; f < width; ++f) values[f] = hn::LoadU(tag, &fetched[at * width + f * lanes<T>]);
      deinterleave<width, T>(values);
      for (std::size_t f = 0; f < width; ++f)
        own[f] = hn::MulAdd(hn::LoadU(tag, &factors[at]), values[f], own[f]);
    }
    for (std::size_t f = 0; f < width; ++f) hn::StoreU(own[f], tag, sums + f * tile_lanes + r);
  }
}

/// Takes the features from `first` on, `width` at a time and then fewer.
template <std::size_t width, class T>
void gather_in_lanes(const ir::Lookup& lookup, const StepRows<T>& s, std::size_t first = 0) {
  for (; first + width <= lookup.features; first += width) {
    for (std::size_t bag = 0; bag < lookup.bags; ++bag) {
      const Range part = lookup.part_of(bag);
      const T* const weights = s.weights + lookup.weights + part.start * lookup.features + first;
      for (std::size_t reference = 0; reference < lookup.bag_size; reference += references_together) {
        const std::size_t at = (reference * lookup.bags + bag) * s.tile_lanes;
        const LaneReferences<T> references{weights,
                                           lookup.features,
                                           part.count,
                                           s.in[0] + at,
                                           s.in[1] + at,
                                           std::min(references_together, lookup.bag_size - reference),
                                           lookup.bags * s.tile_lanes};
        add_references<width>(references, s.tile_lanes, reference == 0,
                              s.out[0] + (bag * lookup.features + first) * s.tile_lanes);
      }
    }
  }
  if constexpr (width > 1) gather_in_lanes<width / 2>(lookup, s, first);
}

template <class T>
void gather_by_units(const ir::Lookup& lookup, const StepRows<T>& s) {
  const std::size_t features = lookup.features;
  for (std::size_t row = 0; row < s.rows; ++row) {
    for (std::size_t bag = 0; bag < lookup.bags; ++bag) {
      const Range part = lookup.part_of(bag);
      const T* const weights = s.weights + lookup.weights + part.start * features;
      for (std::size_t f = 0; f < features; f += lanes<T>) {
        Vector<T> sum = splat(T{0});
        for (std::size_t reference = 0; reference < lookup.bag_size; ++reference) {
          const std::size_t at = (row * lookup.bag_size + reference) * lookup.bags + bag;
          const bool inside = is_entry(s.in[0][at], part);
          const T* const entry = weights + static_cast<std::ptrdiff_t>(inside ? s.in[0][at] : 0) * features;
          sum = hn::MulAdd(splat(inside ? s.in[1][at] : not_a_number<T>), load(entry + f, features - f), sum);
        }
        store(sum, s.out[0] + (row * lookup.bags + bag) * features + f, features - f);
      }
    }
  }
}

template <class T>
void entry_products(const ir::Lookup& lookup, const StepRows<T>& s) {
  const std::size_t features = lookup.features;
  const std::size_t inner = s.inner();
  const std::size_t index_step = s.row_step(lookup.bag_size * lookup.bags);
  const std::size_t delta_step = s.row_step(lookup.bags * features);
  for (std::size_t reference = 0; reference < lookup.bag_size * lookup.bags; ++reference) {
    const std::size_t bag = reference % lookup.bags;
    const Range part = lookup.part_of(bag);
    const T* const weights = s.weights + lookup.weights + part.start * features;
    for (std::size_t row = 0; row < s.all_rows(); ++row) {
      const std::size_t at = reference * inner + row * index_step;
      const bool inside = is_entry(s.in[0][at], part);
      const T* const entry = weights + static_cast<std::ptrdiff_t>(inside ? s.in[0][at] : 0) * features;
      const T* const deltas = s.in[1] + bag * features * inner + row * delta_step;
      T sum = inside ? 0 : not_a_number<T>;
      for (std::size_t f = 0; f < features; ++f) sum += entry[f] * deltas[f * inner];
      s.out[0][at] = sum;
    }
  }
}

/// Computes up to `vectors` vectors of a sparse row's product with the lookup weights. The last may be
/// partial.
template <std::size_t vectors, class T>
HWY_INLINE void sparse_sums(const SparseRow<T>& row, const T* weights, std::size_t features,
                            std::size_t count, T* to) {
  if constexpr (vectors > 1) {
    if (count <= (vectors - 1) * lanes<T>) return sparse_sums<vectors - 1>(row, weights, features, count, to);
  }
  // A long sum is added up in pieces, which keeps its rounding error small.
  constexpr std::size_t piece = 256;
  const auto left = [&](std::size_t v) { return v + 1 < vectors ? lanes<T> : count - v * lanes<T>; };
  std::size_t k = 0;
  do {
    const bool is_first = k == 0;
    std::array<Vector<T>, vectors> sums;
    for (Vector<T>& sum : sums) sum = splat(T{0});
    for (const std::size_t end = std::min(row.count, k + piece); k < end; ++k) {
      const T* const entry = weights + static_cast<std::size_t>(row.columns[k]) * features;
      for (std::size_t v = 0; v < vectors; ++v)
        sums[v] = hn::MulAdd(splat(row.values[k]), load(entry + v * lanes<T>, left(v)), sums[v]);
    }
    for (std::size_t v = 0; v < vectors; ++v)
      store(is_first ? sums[v] : hn::Add(sums[v], load(to + v * lanes<T>, left(v))), to + v * lanes<T>,
            left(v));
  } while (k < row.count);
}

template <class T>
void gather_non_zeros(const ir::Lookup& lookup, const StepRows<T>& s) {
  constexpr std::size_t vectors = 8;
  const std::size_t features = lookup.features;
  const auto row_at = [&](std::size_t row) {
    return SparseRow<T>(s.job->inputs, s.job->data_row(s.first + row));
  };
  for (std::size_t row = 0; row < s.rows; ++row) {
    // Shuffled rows defeat the hardware's prefetcher.
    const SparseRow<T> later = row_at(std::min(row + 2, s.rows - 1));
    for (std::size_t k = 0; k < std::min<std::size_t>(later.count, 64); k += 8) {
      __builtin_prefetch(later.columns + k);
      __builtin_prefetch(later.values + k);
    }
    for (std::size_t f = 0; f < features; f += vectors * lanes<T>)
      sparse_sums<vectors>(row_at(row), s.weights + lookup.weights + f, features, features - f,
                           s.out[0] + row * features + f);
  }
}

template <class T>
void look_up(const StepRows<T>& s) {
  const auto& lookup = std::get<ir::Lookup>(s.step->operation);
  if (lookup.reads_sparse_rows()) return gather_non_zeros(lookup, s);
  if (lookup.role == ir::Lookup::Role::products) return entry_products(lookup, s);
  if (s.tile_lanes == 0) return gather_by_units(lookup, s);
  gather_in_lanes<std::min<std::size_t>(lanes<T>, 4)>(lookup, s);
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(run_corners, StepRows, grid_corners)
FLATNET_KERNEL(run_lookup, StepRows, look_up)
