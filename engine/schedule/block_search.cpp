#include "schedule/block_search.hpp"

#include <algorithm>
#include <limits>

namespace flatnet {
namespace {

/// The work-items that a GPU runs with one instruction.
constexpr std::size_t warp_size = 32;

double as_double(std::size_t count) { return static_cast<double>(count); }

/// Returns the elements of the next slabs that a work-item holds. It counts as cl/block_slabs.cl does.
std::size_t fetched_values(const Block& block, std::size_t items) {
  const auto held = [&](std::size_t runs, std::size_t length, bool in_vectors) {
    const std::size_t width = in_vectors ? Block::lanes : 1;
    const std::size_t pieces = ceil_div(length, width);
    return ceil_div(runs, items / std::min(pieces, items)) * ceil_div(pieces, items) * width;
  };
  const std::size_t right = block.right.along_depth
                                ? held(block.columns() / Block::lanes, block.slab * Block::lanes, true)
                                : held(block.slab, block.columns(), block.right.in_vectors);
  if (block.left.staging != Staging::slab) return right;
  return right + (block.left.along_depth ? held(block.rows(), block.slab, block.left.in_vectors)
                                         : held(block.slab, block.rows(), block.left.in_vectors));
}

/// Whether the block's slabs fit both local memory and the registers through which they are fetched.
bool slabs_fit(const Block& block, const Tuning& tuning, const BlockProblem& problem) {
  // The largest register tiles leave fewer registers.
  const bool is_largest = block.tile.rows * block.tile.vectors > 10;
  return block.slab <= tuning.slab_depth * block.split_k && block.slab_elements() <= problem.capacity &&
         fetched_values(block, tuning.group_size) <= tuning.fetched_values / (is_largest ? 2 : 1);
}

/// Returns a deep slab that fits. It divides the depth if it can, since copying then needs no test of k.
std::size_t slab_for(Block block, const Tuning& tuning, const BlockProblem& problem) {
  const std::size_t depth = problem.size.depth;
  // A slab of the left operand is read in whole vectors, so it needs zeros after the last value of k.
  block.slab = block.left.staging == Staging::in_place ? depth : round_up(depth, Block::lanes);
  if (slabs_fit(block, tuning, problem)) return block.slab;
  std::size_t deepest = Block::lanes;
  for (std::size_t stride = 256; stride >= Block::lanes; stride /= 2) {
    block.slab = deepest + stride;
    if (slabs_fit(block, tuning, problem)) deepest = block.slab;
  }
  for (std::size_t slab = deepest; 2 * slab > deepest; slab -= Block::lanes) {
    if (depth % slab == 0) return slab;
  }
  return round_up(ceil_div(depth, ceil_div(depth, deepest)), Block::lanes);
}

/// Chooses a block's split, slab and loop, once its register tiles are known.
void choose_depths(Block& block, const Tuning& tuning, const BlockProblem& problem, bool splits) {
  // Adding up the splits of the largest register tiles would take too many registers.
  if (splits && block.tile.rows * block.tile.vectors <= 8)
    block.split_k = std::min(Block::most_split, tuning.group_size / (block.down * block.across));
  if (block.right.staging == Staging::slab) block.slab = slab_for(block, tuning, problem);
  const std::size_t depth = block.slab > 0 ? block.slab : problem.size.depth;
  // Each share of K must be worth at least two iterations of the product's loop.
  block.split_k = std::clamp<std::size_t>(depth / (2 * Block::lanes), 1, block.split_k);
  // A longer iteration spends less on the loop itself. It costs registers and build time, so only a long
  // product with registers to spare gets one.
  const std::size_t sums = block.tile.rows * block.tile.vectors;
  for (const std::size_t step : {8, 12, 16}) {
    // Splits that lie side by side would meet in the banks if their values of k were a multiple of 8 apart.
    if (block.split_k > 1 && block.down * block.across % 16 != 0 && step % 8 == 0) continue;
    const std::size_t tail = block.left.staging == Staging::in_place ? depth % Block::lanes : 0;
    const bool divides = depth % (step * block.split_k) == tail;
    if (divides && problem.size.depth >= 32 && step * sums <= 5 * tuning.accumulators) block.k_step = step;
  }
}

/// Returns the register tiles that are worth trying.
std::vector<RegisterTile> tiles_for(const BlockProblem& problem, const BlockLimits& limits) {
  // A left operand that is contiguous along K is read a row at a time. Any other is read in vectors of rows.
  const std::size_t row_step = problem.left.along_depth ? 1 : Block::lanes;
  // Such a product also holds several steps of K of its right operand, so it has fewer registers for sums.
  const std::size_t accumulators =
      problem.left.along_depth ? std::min<std::size_t>(limits.accumulators, 10) : limits.accumulators;
  std::vector<RegisterTile> tiles;
  for (const std::size_t vectors : {1, 2}) {
    for (std::size_t rows = row_step; rows <= 10 && rows * vectors <= accumulators; rows += row_step)
      tiles.push_back({rows, vectors});
  }
  return tiles;
}

/// Returns how many register tiles of `each` elements cover `length` in equal blocks of at most `most` tiles.
std::size_t even_share(std::size_t length, std::size_t each, std::size_t most) {
  const std::size_t tiles = ceil_div(length, each);
  return ceil_div(tiles, ceil_div(tiles, std::max<std::size_t>(1, most)));
}

/// Calls `visit` with each grid of these register tiles that is worth trying. A grid with an even number of
/// tiles across, and a multiple of 8 down, reads local memory fastest, and may be worth some idle work-items.
template <class Visit>
void for_each_grid(const Tuning& tuning, const ProductSize& size, const BlockLimits& limits,
                   RegisterTile tile, const Visit& visit) {
  const std::size_t width = tile.vectors * Block::lanes;
  const std::size_t widest = std::min(limits.columns / width, tuning.group_size);
  for (const std::size_t most_across : {widest, widest / 2}) {
    const std::size_t least_across = even_share(size.columns, width, most_across);
    if (most_across < widest && least_across == even_share(size.columns, width, widest)) break;
    for (std::size_t across = least_across; across <= round_up(least_across, 2); ++across) {
      const std::size_t most_down = std::min(tuning.group_size / across, ceil_div(limits.rows, tile.rows));
      std::size_t previous = 0;
      for (const std::size_t multiple : {1, 2, 8}) {
        const std::size_t room = tuning.group_size / across / multiple * multiple;
        const std::size_t down =
            round_up(even_share(size.rows, tile.rows, std::min(room, most_down)), multiple);
        if (down <= room && std::exchange(previous, down) != down) visit(down, across);
      }
    }
  }
}

}  // namespace

double block_cost(const Tuning& tuning, const Block& block, const ProductSize& size) {
  const double rows = as_double(block.tile.rows);
  const double vectors = as_double(block.tile.vectors);
  const double depth = as_double(ceil_div(size.depth, block.split_k));
  const double warps = as_double(ceil_div(block.items(), warp_size));
  const double all_warps = as_double(ceil_div(tuning.group_size, warp_size));
  const auto fetches = [&](const BlockOperand& operand, std::size_t width) {
    return operand.staging == Staging::slab ? as_double(size.depth * width) / warp_size : 0;
  };
  const double fetched = fetches(block.left, block.rows()) + fetches(block.right, block.columns());
  // Rows that overhang a tile each need an address of their own.
  const bool overhangs = block.left.staging == Staging::in_place && block.left.along_depth &&
                         size.rows % (block.patch_down() * block.tile.rows) != 0;
  const double loop = 4 * rows * vectors + rows / (overhangs ? 2 : 4) + vectors + 1;
  const double instructions = warps * (depth * loop + 16 * rows * vectors + 40) + 3 * fetched;

  // A work-item's read takes a cycle for each element, or half of that if a neighbour reads the same. With
  // fewer than 8 tiles down, neighbours may also meet in a bank. Four instructions issue in one cycle.
  const double left = rows * (block.across % 2 == 0 ? 0.5 : 1);
  const double right = 4 * vectors * (block.down % 2 == 0 ? 0.5 : 1);
  const bool has_conflicts = block.patch_down() < 8 && (block.left.along_depth || block.across % 8 != 0);
  const double conflicts = 1 + (has_conflicts ? (block.left.along_depth ? 0.5 : 0.2) : 0);
  const double waits = 4 * (warps * (depth * (left + right) * conflicts + 4 * rows * vectors) + 2 * fetched);

  // The two overlap, but not wholly. Idle warps leave the others' latencies in view.
  const double busy = std::max(instructions, waits) + 0.25 * std::min(instructions, waits);
  const double slabs = block.slab > 0 ? as_double(ceil_div(size.depth, block.slab)) : 0;
  return as_double(block.count(size)) *
         (busy * (0.8 + 0.2 * all_warps / warps) + all_warps * (60 + 20 * slabs));
}

Block fastest_block(const Tuning& tuning, const BlockProblem& problem, const BlockLimits& limits) {
  // A single register tile always fits.
  Block best{.left = problem.left, .right = problem.right};
  choose_depths(best, tuning, problem, false);
  double lowest = std::numeric_limits<double>::infinity();
  for (const RegisterTile tile : tiles_for(problem, limits)) {
    for_each_grid(tuning, problem.size, limits, tile, [&](std::size_t down, std::size_t across) {
      Block block{.tile = tile, .down = down, .across = across, .left = problem.left, .right = problem.right};
      choose_depths(block, tuning, problem, limits.splits);
      const double cost = block_cost(tuning, block, problem.size);
      if (cost >= lowest || block.slab_elements() > tuning.local_elements) return;
      lowest = cost;
      best = block;
    });
  }
  return best;
}

}  // namespace flatnet
