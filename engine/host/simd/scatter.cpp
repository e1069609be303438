// Adding to a table's gradient. Each entry has one owner, who takes its terms in the order in which they
// come.
#include "host/kernels.hpp"
#include "host/table_marks.hpp"
#include "schedule/thresholds.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/scatter.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// The terms for some entries. They wait in a short list, so that their entries can be fetched meanwhile.
/// `width` is the number of features if the deltas are stored by cell, and otherwise 0.
template <std::size_t width, class T>
class Owner {
 public:
  Owner(const Scatter& scatter, const Job& job, std::size_t part, Range entries)
      : scatter_(scatter),
        lookup_(scatter.lookup),
        job_(job),
        part_(part),
        entries_(entries),
        first_weight_(job.tables->first_weight + lookup_.weights +
                      (lookup_.parts[part].start + entries.start) * features()),
        gradient_(job.tables->gradient.row<T>()),
        marks_(job.tables->marks, job.tables->gradient.columns) {}

  void run() {
    const bool shared = lookup_.parts.size() == 1;
    const std::size_t bags = shared ? lookup_.bags : 1;
    // With this many terms nearly every block gets one.
    marks_all_ = job_.rows * bags * lookup_.terms * TableSums::block >=
                 3 * lookup_.parts[part_].count * std::min(features(), TableSums::block);
    if (marks_all_) marks_.mark(first_weight_, entries_.count * features());
    if (lookup_.reads_sparse_rows()) take_non_zeros();
    for (std::size_t bag = 0; !lookup_.reads_sparse_rows() && bag < bags; ++bag)
      take_bag(shared ? bag : part_);
    add_terms();
  }

 private:
  static constexpr std::size_t most_terms = 256;

  struct Term {
    std::uint32_t entry;  ///< Among the owner's.
    std::uint32_t deltas;
    T factor;
  };

  [[nodiscard]] std::size_t features() const { return width != 0 ? width : lookup_.features; }
  [[nodiscard]] std::size_t deltas_of(std::size_t row, std::size_t bag) const {
    return width != 0 ? bag * width * job_.scatter_operands.stride + row
                      : (row * lookup_.bags + bag) * features();
  }

  /// Takes `count` terms, of which `term_at` gives each with its entry in the whole part. Whose a term is
  /// cannot be foreseen, so no branch depends on that.
  template <class TermAt>
  HWY_INLINE void take(std::size_t count, const TermAt& term_at) {
    const auto start = static_cast<std::uint32_t>(entries_.start);
    const auto own = static_cast<std::uint32_t>(entries_.count);
    for (std::size_t k = 0; k < count;) {
      std::size_t waiting = waiting_;
      for (const std::size_t end = std::min(count, k + most_terms - waiting); k < end; ++k) {
        Term term = term_at(k);
        term.entry -= start;
        terms_[waiting] = term;
        waiting += term.entry < own ? 1 : 0;
      }
      waiting_ = waiting;
      if (waiting > most_terms / 2) add_terms();
    }
  }

  void take_non_zeros() {
    for (std::size_t row = 0; row < job_.rows; ++row) {
      const SparseRow<T> own(job_.inputs, job_.data_row(row));
      const auto deltas = static_cast<std::uint32_t>(deltas_of(row, 0));
      take(own.count, [&](std::size_t k) {
        return Term{static_cast<std::uint32_t>(own.columns[k]), deltas, own.values[k]};
      });
    }
  }

  void take_bag(std::size_t bag) {
    const Matrix& lines = job_.scatter_operands;
    const auto limit = static_cast<T>(lookup_.parts[part_].count);
    const std::size_t first_deltas = deltas_of(0, bag);
    const std::size_t delta_step = deltas_of(1, bag) - first_deltas;
    // A row's terms often lie side by side in the table, so a few rows go through them all.
    for (std::size_t first = 0; first < job_.rows; first += most_terms) {
      for (std::size_t term = 0; term < lookup_.terms; ++term) {
        const T* const indexes = lines.row<T>(scatter_.indexes.line + term * lookup_.bags + bag) + first;
        const T* const factors = lines.row<T>(scatter_.factors.line + term * lookup_.bags + bag) + first;
        take(std::min(most_terms, job_.rows - first), [&](std::size_t row) {
          const T index = indexes[row] >= 0 && indexes[row] < limit ? indexes[row] : limit;
          return Term{static_cast<std::uint32_t>(static_cast<std::int32_t>(index)),
                      static_cast<std::uint32_t>(first_deltas + (first + row) * delta_step), factors[row]};
        });
      }
    }
  }

  HWY_NOINLINE void add_terms() {
    constexpr std::size_t ahead = 8;
    const std::size_t features = this->features();
    const std::size_t count = std::exchange(waiting_, 0);
    const std::size_t stride = job_.scatter_operands.stride;
    const T* const all_deltas = job_.scatter_operands.row<T>(scatter_.deltas.line);
    T* const gradient = gradient_ + first_weight_;
    for (std::size_t k = 0; k < count; ++k) {
      const Term term = terms_[k];
      T* const sums = gradient + term.entry * features;
      const T* const deltas = all_deltas + term.deltas;
      if constexpr (width != 0) {
        std::array<T, width> fresh;
        for (std::size_t f = 0; f < width; ++f) fresh[f] = sums[f] + term.factor * deltas[f * stride];
        std::ranges::copy(fresh, sums);
      } else {
        const T* const later = gradient + terms_[std::min(k + ahead, count - 1)].entry * features;
        for (std::size_t f = 0; f < features; f += lanes<T>) {
          __builtin_prefetch(later + f, 1);
          store(hn::MulAdd(splat(term.factor), load(deltas + f, features - f), load(sums + f, features - f)),
                sums + f, features - f);
        }
      }
    }
    const TableMarks marks = marks_;
    const std::size_t first_weight = first_weight_;
    for (std::size_t k = marks_all_ ? count : 0; k < count; ++k)
      marks.mark(first_weight + terms_[k].entry * features, features);
  }

  const Scatter& scatter_;
  const ir::Lookup& lookup_;
  const Job& job_;
  std::size_t part_;
  Range entries_;
  std::size_t first_weight_;
  T* gradient_;
  TableMarks marks_;
  bool marks_all_ = false;
  std::size_t waiting_ = 0;
  std::array<Term, most_terms> terms_;
};

template <std::size_t width, class T>
void own_entries(const Scatter& scatter, const Job& job, std::size_t part, Range entries) {
  if constexpr (width > 0) {
    if (!scatter.deltas.by_cell || scatter.lookup.features != width)
      return own_entries<width - 1, T>(scatter, job, part, entries);
  }
  Owner<width, T>(scatter, job, part, entries).run();
}

}  // namespace

void scatter_into(const Scatter& scatter, const Job& job, std::size_t part, Range entries) {
  with_real(job.scatter_operands.type, [&]<class T>(T) HWY_ATTR {
    own_entries<thresholds::narrow_features, T>(scatter, job, part, entries);
  });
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
