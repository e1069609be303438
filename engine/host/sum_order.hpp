// The order in which the host adds up a row's terms. Which kernel gets a row depends on the size of its batch
// and on the threads, so a row keeps its bits only if every kernel follows this order.
#pragma once

#include <cstddef>

#include "core/basics.hpp"
#include "ir/primitives.hpp"

namespace flatnet::host {

/// The terms of a dense product are added one after another, starting from the bias. A long product is cut
/// into equal passes, which keeps a panel of the weights in the second-level cache. Each later pass starts
/// from 0, and is then added to those before it. This gives the terms in a pass.
constexpr std::size_t terms_in_pass(std::size_t depth) { return ceil_div(depth, ceil_div(depth, 1024)); }

/// The interpreter works on so many bytes of a value at a time. That is long enough to hide the cost of
/// choosing an operation, and short enough for the first-level cache.
inline constexpr std::size_t block_bytes = 2048;

/// A line of up to so many cells is summed without compensation for rounding.
inline constexpr std::size_t most_plain_terms = 256;

/// How the cells of a line are reduced to a sum, or to a maximum, where the order decides between 0 and -0.
///
/// The line is cut into pieces, whose results are added by Kahan's method. Within a piece, cell k is added to
/// partial sum k % partials, and `merge_pairwise` then adds those up.
/// Both numbers are powers of two.
struct SumOrder {
  std::size_t partials = 1;
  std::size_t piece = 1;
};

/// `lines` are those of one row, whatever the tile's layout.
constexpr SumOrder sum_order(ir::AxisView axis, std::size_t lanes, std::size_t element_bytes) {
  // Cells that lie side by side are loaded as vectors, which makes a partial sum of each lane.
  if (axis.inner == 1) return {lanes, block_bytes / element_bytes};
  constexpr std::size_t short_piece = 32;
  return {1, axis.length <= most_plain_terms ? most_plain_terms : short_piece};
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
