// Gathers, and copies of short runs. Both move a pixel's channels, or a unit of several rows, as vectors.
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/moves.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// Calls `visit(first, count)` for each vector of a run. Whole vectors have a loop of their own, so that
/// they need no masks.
template <class T, class Visit>
HWY_INLINE void for_vectors_of_run(std::size_t length, const Visit& visit) {
  std::size_t first = 0;
  for (; first + lanes<T> <= length; first += lanes<T>) visit(first, lanes<T>);
  if (first < length) visit(first, length - first);
}

/// Computes one place of a gather's result, which is `inner` elements long, from its `count` sources.
template <class T>
HWY_INLINE void gather_place(const T* slices, const std::uint32_t* sources, const double* factors,
                             std::size_t count, std::size_t inner, T* to) {
  if (factors != nullptr || count == 0) {
    for_vectors_of_run<T>(inner, [&](std::size_t i, std::size_t left) HWY_ATTR {
      Vector<T> sum = splat(T{0});
      for (std::size_t k = 0; k < count; ++k)
        sum = hn::MulAdd(splat(static_cast<T>(factors[k])), load(slices + sources[k] * inner + i, left), sum);
      store(sum, to + i, left);
    });
  } else if (inner == 1) {
    T sum = slices[sources[0]];
    for (std::size_t k = 1; k < count; ++k) sum += slices[sources[k]];
    *to = sum;
  } else {
    const T* const first = slices + sources[0] * inner;
    for_vectors_of_run<T>(inner, [&](std::size_t i, std::size_t left) HWY_ATTR {
      Vector<T> sum = load(first + i, left);
      for (std::size_t k = 1; k < count; ++k) sum = hn::Add(sum, load(slices + sources[k] * inner + i, left));
      store(sum, to + i, left);
    });
  }
}

template <class T>
void gather_slices(const StepRows<T>& s) {
  const auto& gather = std::get<ir::Gather>(s.step->operation);
  const std::size_t inner = gather.from.inner * s.inner();
  const std::size_t length = gather.length();
  const std::uint32_t* const starts = gather.starts.data();
  const std::uint32_t* const sources = gather.sources.data();
  const double* const factors = gather.factors.empty() ? nullptr : gather.factors.data();
  T* to = s.out[0];
  for (std::size_t outer = 0; outer < s.outer() * gather.from.outer; ++outer) {
    const T* const slices = s.in[0] + outer * gather.from.length * inner;
    for (std::size_t place = 0; place < length; ++place, to += inner) {
      const std::size_t start = starts[place];
      gather_place(slices, sources + start, factors == nullptr ? nullptr : factors + start,
                   starts[place + 1] - start, inner, to);
    }
  }
}

template <class T>
void copy_by_vectors(const ShortRuns<T> c) {
  for (std::size_t run = 0; run < c.runs; ++run) {
    const T* const from = c.from + run * c.from_stride;
    T* const to = c.to + run * c.to_stride;
    for_vectors_of_run<T>(c.length, [&](std::size_t i, std::size_t left)
                                        HWY_ATTR { store(load(from + i, left), to + i, left); });
  }
}

template <class T>
void add_parts(const PartialSums<T> p) {
  for (std::size_t i = 0; i < p.length; i += lanes<T>) {
    Vector<T> sum = load(p.sums + i, p.length - i);
    for (std::size_t part = 0; part < p.part_count; ++part)
      sum = hn::Add(sum, load(p.parts + part * p.part_stride + i, p.length - i));
    store(p.rectifies ? relu(sum) : sum, p.sums + i, p.length - i);
  }
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(run_gather, StepRows, gather_slices)
FLATNET_KERNEL(copy_short_runs, ShortRuns, copy_by_vectors)
FLATNET_KERNEL(add_partial_sums, PartialSums, add_parts)
