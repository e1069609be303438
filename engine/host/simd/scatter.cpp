// Adding to a table's gradient. Each entry has one owner, who takes its terms in the order in which they
// come.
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

/// Some entries of one part of a table, in the gradient.
template <class T>
class OwnEntries {
 public:
  OwnEntries(const ir::Lookup& lookup, const Job& job, std::size_t part, Range entries)
      : features_(lookup.features),
        first_weight_(job.lookups->first_weight + lookup.weights +
                      (lookup.parts[part].start + entries.start) * features_),
        sums_(job.lookups->gradient.row<T>() + first_weight_),
        marks_(job.lookups->marks, job.lookups->gradient.columns) {
    const std::size_t terms = job.rows * lookup.bags / lookup.parts.size() * lookup.bag_size;
    // With this many terms nearly every block gets one.
    all_marked_ =
        terms * LookupSums::block >= 3 * lookup.parts[part].count * std::min(features_, LookupSums::block);
    if (all_marked_) marks_.mark(first_weight_, entries.count * features_);
  }

  [[nodiscard]] T* sums() const { return sums_; }

  /// Of the entries that start at these places among the `sums`.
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

constexpr std::size_t listed_terms = 256;

/// A whole part whose entries have `width` features. The products are worked out in vectors, which leaves one
/// short addition for each term. A term without an entry adds 0 to another.
template <std::size_t width, class T>
void add_narrow_bag(const Scatter& scatter, const Job& job, const OwnEntries<T>& own, std::size_t bag) {
  const ir::Lookup& lookup = scatter.lookup;
  if constexpr (width > 1) {
    if (lookup.features < width) return add_narrow_bag<width - 1>(scatter, job, own, bag);
  }
  const hn::CappedTag<T, std::bit_ceil(width)> entry;
  const Matrix& lines = job.scatter_operands;
  const auto limit = static_cast<T>(lookup.part_of(bag).count);
  T* const sums = own.sums();
  std::array<std::uint32_t, listed_terms> starts;
  std::array<T, listed_terms * width> products;
  // A row's terms often lie side by side in the table, so a few rows go through them all.
  for (std::size_t first = 0; first < job.rows; first += listed_terms) {
    const std::size_t count = std::min(listed_terms, job.rows - first);
    const T* const deltas = lines.row<T>(scatter.deltas.line + bag * width) + first;
    for (std::size_t cell = bag; cell < lookup.bag_size * lookup.bags; cell += lookup.bags) {
      const T* const indexes = lines.row<T>(scatter.indexes.line + cell) + first;
      const T* const factors = lines.row<T>(scatter.factors.line + cell) + first;
      std::size_t outside = 0;
      for (std::size_t row = 0; row < count; ++row) {
        const T above = indexes[row] > 0 ? indexes[row] : 0;
        const T index = above < limit - 1 ? above : limit - 1;
        outside += index != indexes[row] ? 1 : 0;
        starts[row] = static_cast<std::uint32_t>(static_cast<std::int32_t>(index)) * std::uint32_t{width};
        for (std::size_t f = 0; f < width; ++f)
          products[row * width + f] = factors[row] * deltas[f * lines.stride + row];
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

/// Terms whose deltas are stored row by row. They wait in a short list, so that their entries can be fetched
/// meanwhile.
template <class T>
class WideTerms {
 public:
  WideTerms(const Scatter& scatter, const Job& job, const OwnEntries<T>& own, Range entries)
      : own_(own),
        entries_(entries),
        features_(scatter.lookup.features),
        all_deltas_(job.scatter_operands.row<T>(scatter.deltas.line)) {}

  /// Whose a term is cannot be foreseen, so no branch depends on that.
  HWY_INLINE void take(std::size_t entry, T factor, std::size_t deltas) {
    starts_[count_] = static_cast<std::uint32_t>((entry - entries_.start) * features_);
    factors_[count_] = factor;
    deltas_[count_] = all_deltas_ + deltas;
    count_ += entry - entries_.start < entries_.count ? 1 : 0;
    if (count_ == listed_terms) add();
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
  std::array<std::uint32_t, listed_terms> starts_;
  std::array<T, listed_terms> factors_;
  std::array<const T*, listed_terms> deltas_;
};

template <class T>
void add_own_terms(const Scatter& scatter, const Job& job, std::size_t part, Range entries) {
  const ir::Lookup& lookup = scatter.lookup;
  const OwnEntries<T> own(lookup, job, part, entries);
  const std::size_t end = lookup.parts.size() == 1 ? lookup.bags : part + 1;
  if (scatter.deltas.by_element) {
    for (std::size_t bag = part; bag < end; ++bag)
      add_narrow_bag<thresholds::narrow_features>(scatter, job, own, bag);
    return;
  }
  WideTerms<T> terms(scatter, job, own, entries);
  for (std::size_t row = 0; lookup.reads_sparse_rows() && row < job.rows; ++row) {
    const SparseRow<T> sparse(job.inputs, job.data_row(row));
    for (std::size_t k = 0; k < sparse.count; ++k)
      terms.take(static_cast<std::size_t>(sparse.columns[k]), sparse.values[k], row * lookup.features);
  }
  const auto limit = static_cast<T>(lookup.parts[part].count);
  for (std::size_t bag = part; bag < end; ++bag) {
    for (std::size_t cell = bag; cell < lookup.bag_size * lookup.bags; cell += lookup.bags) {
      const T* const indexes = job.scatter_operands.row<T>(scatter.indexes.line + cell);
      const T* const factors = job.scatter_operands.row<T>(scatter.factors.line + cell);
      for (std::size_t row = 0; row < job.rows; ++row) {
        if (indexes[row] >= 0 && indexes[row] < limit)
          terms.take(static_cast<std::size_t>(indexes[row]), factors[row],
                     (row * lookup.bags + bag) * lookup.features);
      }
    }
  }
  terms.add();
}

}  // namespace

void scatter_into(const Scatter& scatter, const Job& job, std::size_t part, Range entries) {
  with_real(job.scatter_operands.type,
            [&]<class T>(T) HWY_ATTR { add_own_terms<T>(scatter, job, part, entries); });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(scatter_into);

void scatter_into(const Scatter& scatter, const Job& job, std::size_t part, Range entries) {
  HWY_DYNAMIC_DISPATCH(scatter_into)(scatter, job, part, entries);
}

}  // namespace flatnet::host
#endif
