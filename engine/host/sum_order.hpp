// The order in which the host adds up a row's sums. Which kernel gets a row depends on the size of its batch
// and on the threads, so a row keeps its bits only if every kernel follows this order.
#pragma once

#include <cstddef>

#include "core/basics.hpp"
#include "ir/primitives.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet::host {

/// Returns the depth of one pass over a dense product's K dimension. The products are added in order of k,
/// starting from the bias. A long K dimension is cut into equal passes, which keeps a panel of the weights in
/// the second-level cache. Each later pass starts from 0, and is then added to the sum of the earlier ones.
constexpr std::size_t pass_depth_for(std::size_t depth) {
  return ceil_div(depth, ceil_div(depth, thresholds::pass_depth));
}

/// The portable kernels take this many bytes of each value through a formula at a time. That is long enough
/// to hide the cost of choosing an operation, and short enough for the first-level cache.
inline constexpr std::size_t block_bytes = 2048;

/// How a slice is reduced to its sum, or to its maximum, where the order decides between 0 and -0.
///
/// The slice is cut into pieces of `piece` elements, whose results are added by Kahan's method. Within a
/// piece, element k is added to partial sum k % partials, and `merge_pairwise` then adds up the partial sums.
/// Both numbers are powers of two.
struct SumOrder {
  std::size_t partials = 1;
  std::size_t piece = 1;
};

/// `axis` is the view of a single row, whatever the tile's layout.
constexpr SumOrder sum_order(ir::AxisView axis, std::size_t lanes, std::size_t element_bytes) {
  // Elements that lie side by side are loaded as vectors, so each lane is a partial sum.
  if (axis.inner == 1) return {lanes, block_bytes / element_bytes};
  constexpr std::size_t short_piece = 32;
  return {1, axis.length <= thresholds::longest_plain_sum ? thresholds::longest_plain_sum : short_piece};
}

/// Merges `count` values into the first as a binary tree, such as ((0 + 1) + (2 + 3)) + 4. `merge(a, b)` adds
/// value b to value a.
template <class Merge>
[[gnu::always_inline]] inline void merge_pairwise(std::size_t count, const Merge& merge) {
  for (std::size_t span = 1; span < count; span *= 2) {
    for (std::size_t first = 0; first + span < count; first += 2 * span) merge(first, first + span);
  }
}

}  // namespace flatnet::host
