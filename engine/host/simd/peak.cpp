// Measures the peak rate of multiply-adds, with a loop that touches no memory.
#include "host/peak.hpp"

#include <chrono>

#include "core/basics.hpp"
#include "host/threads.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/peak.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {

/// Returns the number of floating-point operations that it has done.
double multiply_add(DType type, std::size_t rounds) {
  return with_real(type, [&]<class T>(T) HWY_ATTR {
    // More independent chains than any processor's pipes times their latency.
    constexpr std::size_t chains = HWY_ARCH_ARM_A64 ? 24 : 12;
    // Through volatile, the compiler can neither foresee the values nor drop them.
    volatile T opaque = 0.5;
    const Vector<T> factor = splat<T>(opaque);
    std::array<Vector<T>, chains> sums;
    for (Vector<T>& sum : sums) sum = splat<T>(opaque);
    for (std::size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
      for (std::size_t chain = 0; chain < chains; ++chain)
        sums[chain] = hn::MulAdd(sums[chain], factor, factor);
    }
    for (const Vector<T>& sum : sums) opaque = sum_of_lanes(sum);
    return static_cast<double>(2 * lanes<T> * chains * rounds);
  });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(multiply_add);

double measure_fma_peak(DType type) {
  std::vector<double> done(thread_count());
  const auto run = [&](std::size_t rounds) {
    in_parallel(done.size(),
                [&](Share share) { done[share.index] = HWY_DYNAMIC_DISPATCH(multiply_add)(type, rounds); });
  };
  // The first run wakes the threads and their vector units.
  run(500'000);
  const auto start = std::chrono::steady_clock::now();
  run(2'000'000);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return done[0] * static_cast<double>(done.size()) / elapsed.count();
}

}  // namespace flatnet::host
#endif
