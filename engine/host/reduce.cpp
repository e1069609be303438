// Reduces a tensor, or each of its rows or columns, on several threads.
#include <cmath>
#include <utility>
#include <vector>

#include "core/basics.hpp"
#include "host/memory.hpp"
#include "host/operations.hpp"
#include "host/partial.hpp"
#include "host/threads.hpp"

namespace flatnet::host {
namespace {

using Kind = Reduction::Kind;

double value_of(const Reduction& reduction, const Partial& total) {
  const auto count = static_cast<double>(total.count);
  // An infinite sum has no meaningful remainder.
  const double sum = std::isfinite(total.a) ? total.a + total.b : total.a;
  if (reduction.kind == Kind::sum) return sum;
  if (reduction.kind == Kind::mean) return sum / count;
  if (reduction.kind != Kind::variance) return total.a;
  const double variance = (total.b < 0 ? 0 : total.b) / (count - (reduction.sample ? 1 : 0));
  return reduction.root ? std::sqrt(variance) : variance;
}

/// A slice is a row or a column. A task takes a bundle of slices, and a part of their length. The cuts depend
/// only on the matrix's extent and the parts are merged in order, so the result does not depend on the
/// threads.
template <class T>
class Reducer {
 public:
  Reducer(const Reduction& reduction, const Matrix& x, const Matrix& out)
      : reduction_(reduction),
        x_(x),
        out_(out),
        along_rows_(reduction.per == Per::all ? x.columns >= x.rows : reduction.per == Per::row),
        slices_(along_rows_ ? x.rows : x.columns),
        length_(along_rows_ ? x.columns : x.rows),
        piece_(along_rows_ ? 16384 : 1024),
        bundle_(along_rows_ ? std::max<std::size_t>(1, 1024 / length_) : 4096),
        bundles_(ceil_div(slices_, bundle_)),
        parts_(std::min(ceil_div(length_, piece_), ceil_div(64, bundles_))) {}

  void run() {
    if (parts_ > 1 || reduction_.per == Per::all) partials_.resize(slices_ * parts_);
    in_parallel(threads_for(x_.size()), [&](Share share) {
      const Range tasks = share.of(bundles_ * parts_);
      for (std::size_t task = tasks.start; task < tasks.start + tasks.count; ++task)
        run_task(task / parts_, task % parts_);
    });
    Partial total;
    for (std::size_t slice = 0; slice < partials_.size() / parts_; ++slice) {
      for (std::size_t part = 0; part < parts_; ++part)
        merge(reduction_.kind, total, partials_[part * slices_ + slice]);
      if (reduction_.per != Per::all) write(slice, std::exchange(total, {}));
    }
    if (reduction_.per == Per::all) write(0, total);
  }

 private:
  void run_task(std::size_t bundle, std::size_t part) {
    const std::size_t first = bundle * bundle_;
    const std::size_t count = std::min(bundle_, slices_ - first);
    const Range span = Share{part, parts_}.of(length_, piece_);
    auto* const totals = thread_scratch(ScratchUse::staging).get<Partial>(2 * count);
    Partial* const pieces = totals + count;
    std::fill_n(totals, count, Partial{});
    for (std::size_t start = span.start; start < span.start + span.count; start += piece_) {
      const std::size_t length = std::min(piece_, length_ - start);
      const ReducedBlock<T> block{reduction_.kind,
                                  along_rows_,
                                  along_rows_ ? x_.row<T>(first) + start : x_.row<T>(start) + first,
                                  along_rows_ ? count : length,
                                  along_rows_ ? length : count,
                                  x_.stride,
                                  reduction_.factor ? reduction_.factor.row<T>() + start : nullptr,
                                  pieces};
      reduce_block(&block);
      for (std::size_t i = 0; i < count; ++i) {
        if (reduction_.gives_position())
          pieces[i].b = position(first + i, start + static_cast<std::size_t>(pieces[i].b));
        merge(reduction_.kind, totals[i], pieces[i]);
      }
    }
    for (std::size_t i = 0; i < count; ++i) {
      if (partials_.empty()) {
        write(first + i, totals[i]);
      } else {
        partials_[part * slices_ + first + i] = totals[i];
      }
    }
  }

  [[nodiscard]] double position(std::size_t slice, std::size_t along) const {
    if (reduction_.per != Per::all) return static_cast<double>(along);
    return static_cast<double>(along_rows_ ? slice * x_.columns + along : along * x_.columns + slice);
  }

  void write(std::size_t slice, const Partial& total) const {
    if (reduction_.gives_position()) {
      out_.row<std::int64_t>()[slice] = static_cast<std::int64_t>(total.b);
    } else {
      out_.row<T>()[slice] = static_cast<T>(value_of(reduction_, total));
    }
  }

  const Reduction& reduction_;
  Matrix x_;
  Matrix out_;
  bool along_rows_;
  std::size_t slices_;
  std::size_t length_;
  std::size_t piece_;  ///< The most values that share a variance's origin.
  std::size_t bundle_;
  std::size_t bundles_;
  std::size_t parts_;
  std::vector<Partial> partials_;
};

}  // namespace

void reduce(const Reduction& reduction, const Matrix& x, const Matrix& out) {
  with_real(x.type, [&]<class T>(T) { Reducer<T>(reduction, x, out).run(); });
}

}  // namespace flatnet::host
