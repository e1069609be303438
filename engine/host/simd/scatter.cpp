// Adds to the gradient of lookup weights. A reference is an entry's index with a factor, and adds that factor
// times some deltas to the entry. One thread owns each entry and takes its references in a fixed order, so
// the sums do not depend on the threads.
#include <bit>

#include "host/kernels.hpp"
#include "host/lookup_marks.hpp"
#include "host/prefetch.hpp"
#include "schedule/thresholds.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/scatter.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// The gradient of the entries that one thread owns, which lie in one part of a lookup.
template <class T>
class OwnEntries {
 public:
  OwnEntries(const ir::Lookup& lookup, const Job& job, std::size_t part, Range entries)
      : features_(lookup.features),
        first_weight_(job.lookups->first_weight + lookup.weights +
                      (lookup.parts[part].start + entries.start) * features_),
        sums_(job.lookups->gradient.row<T>() + first_weight_),
        marks_(job.lookups->marks, job.lookups->gradient.columns) {
    const std::size_t references = job.rows * lookup.bags / lookup.parts.size() * lookup.bag_size;
    // With this many references nearly every block gets one, so all are marked at once.
    all_marked_ = references * LookupSums::block >=
                  3 * lookup.parts[part].count * std::min(features_, LookupSums::block);
    if (all_marked_) marks_.mark(first_weight_, entries.count * features_);
  }

  [[nodiscard]] T* sums() const { return sums_; }

  /// Marks the blocks of the entries that start at these offsets in `sums`.
  void mark(std::span<const std::uint32_t> starts) const {
    if (all_marked_) return;
    const OwnEntries own = *this;
    for (const std::uint32_t start : starts) own.marks_.mark(own.first_weight_ + start, own.features_);
  }

 private:
  std::size_t features_;
  std::size_t first_weight_;
  T* sums_;
  LookupMarks marks_;
  bool all_marked_ = false;
};

constexpr std::size_t listed_references = 256;

/// Adds one bag's references to a whole part, whose entries have at most `width` features. The products are
/// computed in vectors, which leaves one short addition for each reference. A reference with an invalid index
/// adds 0 to a valid entry.
template <std::size_t width, class T>
void add_narrow_bag(const Scatter& scatter, const Job& job, const OwnEntries<T>& own, std::size_t bag) {
  const ir::Lookup& lookup = scatter.lookup;
  if constexpr (width > 1) {
    if (lookup.features < width) return add_narrow_bag<width - 1>(scatter, job, own, bag);
  }
  const hn::CappedTag<T, std::bit_ceil(width)> entry;
  const Matrix& operands = job.scatter_operands;
  const auto limit = static_cast<T>(lookup.part_of(bag).count);
  T* const sums = own.sums();
  std::array<std::uint32_t, listed_references> starts;
  std::array<T, listed_references * width> products;
  // A row's references are often neighbouring entries, so a few rows at a time go through all their
  // references.
  for (std::size_t first = 0; first < job.rows; first += listed_references) {
    const std::size_t count = std::min(listed_references, job.rows - first);
    const T* const deltas = operands.row<T>(scatter.deltas.first_row + bag * width) + first;
    for (std::size_t reference = bag; reference < lookup.bag_size * lookup.bags; reference += lookup.bags) {
      const T* const indexes = operands.row<T>(scatter.indexes.first_row + reference) + first;
      const T* const factors = operands.row<T>(scatter.factors.first_row + reference) + first;
      std::size_t outside = 0;
      for (std::size_t row = 0; row < count; ++row) {
        const T above = indexes[row] > 0 ? indexes[row] : 0;
        const T index = above < limit - 1 ? above : limit - 1;
        outside += index != indexes[row] ? 1 : 0;
        starts[row] = static_cast<std::uint32_t>(static_cast<std::int32_t>(index)) * std::uint32_t{width};
        for (std::size_t f = 0; f < width; ++f)
          products[row * width + f] = factors[row] * deltas[f * operands.stride + row];
      }
      for (std::size_t row = 0; outside > 0 && row < count; ++row) {
        if (const auto found = starts[row] / width; static_cast<T>(found) != indexes[row])
          std::fill_n(&products[row * width], width, T{0});
      }
#pragma GCC unroll 4
      for (std::size_t row = 0; row < count; ++row) {
        T* const to = sums + starts[row];
        if constexpr (hn::MaxLanes(entry) == width) {
          hn::StoreU(hn::Add(hn::LoadU(entry, to), hn::LoadU(entry, &products[row * width])), entry, to);
        } else {
          for (std::size_t f = 0; f < width; ++f) to[f] += products[row * width + f];
        }
      }
      own.mark(std::span(starts).first(count));
    }
  }
}

/// Adds references whose deltas are stored row by row. The references wait in a short list, so that their
/// entries can be prefetched.
template <class T>
class WideReferences {
 public:
  WideReferences(const Scatter& scatter, const Job& job, const OwnEntries<T>& own, Range entries)
      : own_(own),
        entries_(entries),
        features_(scatter.lookup.features),
        all_deltas_(job.scatter_operands.row<T>(scatter.deltas.first_row)) {}

  /// Lists the reference if this thread owns its entry. That is unpredictable, so no branch depends on it.
  HWY_INLINE void take(std::size_t entry, T factor, std::size_t deltas) {
    starts_[count_] = static_cast<std::uint32_t>((entry - entries_.start) * features_);
    factors_[count_] = factor;
    deltas_[count_] = all_deltas_ + deltas;
    count_ += entry - entries_.start < entries_.count ? 1 : 0;
    if (count_ == listed_references) add();
  }

  HWY_NOINLINE void add() {
    constexpr std::size_t ahead = 8;
    const std::size_t features = features_;
    const std::size_t count = std::exchange(count_, 0);
    for (std::size_t k = 0; k < count; ++k) {
      T* const sums = own_.sums() + starts_[k];
      const T* const later = own_.sums() + starts_[std::min(k + ahead, count - 1)];
      const T* const deltas = deltas_[k];
      const Vector<T> factor = splat(factors_[k]);
      for (std::size_t f = 0; f < features; f += lanes<T>) {
        prefetch_for_writing(later + f);
        store(hn::MulAdd(factor, load(deltas + f, features - f), load(sums + f, features - f)), sums + f,
              features - f);
      }
    }
    own_.mark(std::span(starts_).first(count));
  }

 private:
  const OwnEntries<T>& own_;
  Range entries_;
  std::size_t features_;
  const T* all_deltas_;
  std::size_t count_ = 0;
  std::array<std::uint32_t, listed_references> starts_;
  std::array<T, listed_references> factors_;
  std::array<const T*, listed_references> deltas_;
};

template <class T>
void add_own_references(const Scatter& scatter, const Job& job, std::size_t part, Range entries) {
  const ir::Lookup& lookup = scatter.lookup;
  const OwnEntries<T> own(lookup, job, part, entries);
  const std::size_t end = lookup.parts.size() == 1 ? lookup.bags : part + 1;
  if (scatter.deltas.by_element) {
    for (std::size_t bag = part; bag < end; ++bag)
      add_narrow_bag<thresholds::narrow_features>(scatter, job, own, bag);
    return;
  }
  WideReferences<T> references(scatter, job, own, entries);
  for (std::size_t row = 0; lookup.reads_sparse_rows() && row < job.rows; ++row) {
    const SparseRow<T> sparse(job.inputs, job.data_row(row));
    for (std::size_t k = 0; k < sparse.count; ++k)
      references.take(static_cast<std::size_t>(sparse.columns[k]), sparse.values[k], row * lookup.features);
  }
  const auto limit = static_cast<T>(lookup.parts[part].count);
  for (std::size_t bag = part; bag < end; ++bag) {
    for (std::size_t reference = bag; reference < lookup.bag_size * lookup.bags; reference += lookup.bags) {
      const T* const indexes = job.scatter_operands.row<T>(scatter.indexes.first_row + reference);
      const T* const factors = job.scatter_operands.row<T>(scatter.factors.first_row + reference);
      for (std::size_t row = 0; row < job.rows; ++row) {
        if (indexes[row] >= 0 && indexes[row] < limit)
          references.take(static_cast<std::size_t>(indexes[row]), factors[row],
                          (row * lookup.bags + bag) * lookup.features);
      }
    }
  }
  references.add();
}

void scatter_part(const Scatter& scatter, const Job& job, std::size_t part, Range entries) {
  with_real(job.scatter_operands.type,
            [&]<class T>(T) HWY_ATTR { add_own_references<T>(scatter, job, part, entries); });
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_DISPATCH(void scatter_into(const Scatter& scatter, const Job& job, std::size_t part, Range entries),
                 scatter_part, scatter, job, part, entries)
