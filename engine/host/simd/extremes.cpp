// Finds the lowest and the highest value of each column in one pass.
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/extremes.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

template <class T>
void widen_extremes(const Extremes<T>& block) {
  constexpr std::size_t band = 4;
  for (std::size_t first = 0; first < block.rows; first += band) {
    const std::size_t end = std::min(block.rows, first + band);
    for (std::size_t column = 0; column < block.columns; column += lanes<T>) {
      const std::size_t count = block.columns - column;
      Vector<T> lowest = load(block.lowest + column, count);
      Vector<T> highest = load(block.highest + column, count);
      for (std::size_t row = first; row < end; ++row) {
        const Vector<T> values = load(block.x + row * block.stride + column, count);
        lowest = hn::IfThenElse(hn::Lt(values, lowest), values, lowest);
        highest = hn::IfThenElse(hn::Gt(values, highest), values, highest);
      }
      store(lowest, block.lowest + column, count);
      store(highest, block.highest + column, count);
    }
  }
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(find_extremes, Extremes, widen_extremes)
