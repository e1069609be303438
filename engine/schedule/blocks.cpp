#include "schedule/blocks.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

using Role = ir::Contract::Role;

constexpr std::size_t lanes = Block::lanes;
/// With a larger split, adding up the partial sums would take longer than computing them.
constexpr std::size_t most_split = 64;
/// A longer sum needs a second set of accumulators to keep its digits, and the largest register tile leaves
/// no registers for those.
constexpr std::size_t plain_depth = 4096;

/// The largest register tile and block that a product may have.
struct BlockLimits {
  RegisterTile tile;
  std::size_t rows;
  std::size_t columns;
  bool splits = false;  ///< Work-items that are left without a register tile are used for split-K.
};

/// The choices for a product with a launch of its own, from the fastest block to the one that makes the most
/// groups.
constexpr std::array<BlockLimits, 4> lone_limits{
    {{{8, 2}, 128, 128}, {{8, 1}, 256, 64}, {{4, 1}, 256, 64, true}, {{4, 1}, 32, 32, true}}};

/// Chooses the register tile, and the grid of such tiles that covers the product in the most even blocks.
void cover(Block& block, const Tuning& tuning, const ProductSize& size, const BlockLimits& limits) {
  const std::size_t vectors = ceil_div(size.columns, lanes);
  block.tile.vectors = size.columns >= limits.columns ? limits.tile.vectors : 1;
  const std::size_t panel = std::min(limits.columns / lanes, tuning.group_size * block.tile.vectors);
  block.across = ceil_div(vectors, ceil_div(vectors, panel) * block.tile.vectors);
  const std::size_t most_down = tuning.group_size / block.across;
  if (std::min(size.rows, limits.rows) > most_down * lanes) block.tile.rows = limits.tile.rows;
  const std::size_t band = std::min(most_down * block.tile.rows, round_up(limits.rows, block.tile.rows));
  block.down = ceil_div(size.rows, ceil_div(size.rows, band) * block.tile.rows);
}

/// Chooses the deepest slab that fits `capacity`. The block shrinks only if even the shallowest slab is too
/// large for local memory.
void stage(Block& block, const Tuning& tuning, std::size_t depth, std::size_t capacity) {
  // A slab is prefetched into registers, and a work-item can spare only so many.
  constexpr std::size_t fetched_values = 16;
  const std::size_t widest = std::max(block.left_pitch() > 0 ? block.rows() : 0, block.columns());
  block.padding = tuning.group_size >= 32 ? lanes : 0;
  block.slab = std::bit_floor(std::max(
      lanes, std::min(tuning.slab_depth * block.split_k, fetched_values * tuning.group_size / widest)));
  while (block.slab > lanes && block.slab_elements() > capacity) block.slab /= 2;
  while (block.slab_elements() > tuning.local_elements && block.rows() + block.columns() > 2 * lanes) {
    if (block.tile.rows * block.tile.vectors > lanes) {
      block.tile = {lanes, 1};
    } else {
      std::size_t& longer = block.down > block.across ? block.down : block.across;
      longer = ceil_div(longer, 2);
    }
  }
  block.slab = std::min(block.slab, round_up(depth, lanes));
}

Block shaped(const Tuning& tuning, const ProductSize& size, BlockLimits limits, Staging left, Staging right,
             std::size_t capacity) {
  if (limits.tile.rows * limits.tile.vectors > tuning.accumulators) limits.tile = {lanes, 1};
  Block block{.left = left, .right = right};
  cover(block, tuning, size, limits);
  if (limits.splits) block.split_k = std::min(most_split, tuning.group_size / (block.down * block.across));
  if (right != Staging::in_place) stage(block, tuning, size.depth, capacity);
  // Each share of K must be worth at least two iterations of the product's loop.
  const std::size_t depth = block.slab > 0 ? block.slab : size.depth;
  block.split_k = std::clamp<std::size_t>(depth / (2 * lanes), 1, block.split_k);
  return block;
}

/// Returns the first choice that makes at least `blocks` blocks, or else the last choice.
template <class Shape>
Block filling(std::span<const BlockLimits> limits, const ProductSize& size, std::size_t blocks,
              const Shape& shape) {
  const auto found = std::ranges::find_if(
      limits, [&](const BlockLimits& each) { return shape(each).count(size) >= blocks; });
  return shape(found != limits.end() ? *found : limits.back());
}

std::size_t layered_staging_capacity(const Tuning& tuning) { return tuning.local_elements * 5 / 8; }

Block sum_block(const Plan& plan, const ProductSize& size) {
  const std::size_t items = plan.tuning.group_size;
  Block block{.tile = {1, 1}};
  // On the fused path one block should cover all the columns. On the layered path the sums are long, and a
  // narrower block leaves more work-items to split them.
  const std::size_t panel = std::min<std::size_t>(items, plan.path() == Path::fused ? items : 16);
  const std::size_t vectors = ceil_div(size.columns, lanes);
  block.across = ceil_div(vectors, ceil_div(vectors, panel));
  block.split_k = std::clamp<std::size_t>(size.depth / 4, 1, std::min(most_split, items / block.across));
  return block;
}

}  // namespace

bool is_block_product(const Step& step) {
  return step.product() != nullptr && !step.product()->contract.geometry.is_depthwise();
}

bool is_block_sum(const Step& step) { return step.adds_to_gradient() && !is_block_product(step); }

ProductSize product_size(const Step& step, std::size_t rows) {
  if (const auto* sums = step.as<ir::Accumulate>())
    return {1, sums->weights.count, rows * step.in[0].width / sums->weights.count};
  const ir::Contract& contract = step.product()->contract;
  const Geometry& g = contract.geometry;
  const std::size_t groups = g.is_depthwise() ? 1 : g.groups;
  switch (contract.role) {
    case Role::forward: return {rows * g.output().pixels(), g.filters / groups, g.fan_in(), groups};
    case Role::transposed:
      return {rows * g.input().pixels(), g.channels / groups, g.taps() * g.group_filters(), groups};
    case Role::gradient: break;
  }
  return {g.fan_in(), g.filters / groups, rows * g.output().pixels(), groups};
}

Block block_of(const Plan& plan, const Step& step) {
  const Tuning& tuning = plan.tuning;
  const bool fused = plan.path() == Path::fused;
  const bool by_tile = fused || step.place.chained;
  const std::size_t batch = plan.goal.batch != 0 ? plan.goal.batch : thresholds::typical_gpu_rows;
  const ProductSize size =
      product_size(step, by_tile ? plan.tile_rows() : std::min(batch, 16 * thresholds::typical_gpu_rows));
  if (is_block_sum(step)) return sum_block(plan, size);

  const Role role = step.product()->contract.role;
  const bool gradient = role == Role::gradient;
  const bool in_place = fused && !step.slides();
  const Staging left = in_place ? Staging::in_place : gradient ? Staging::across_depth : Staging::along_depth;
  const Staging right = in_place && gradient       ? Staging::in_place
                        : role == Role::transposed ? Staging::along_depth
                                                   : Staging::across_depth;
  const auto shape = [&](const BlockLimits& limits) {
    return shaped(tuning, size, limits, left, right,
                  fused ? tuning.local_elements / 4 : layered_staging_capacity(tuning));
  };
  if (by_tile) {
    const std::size_t rows = in_place ? thresholds::most_tile_rows : 64;
    return shape(gradient ? BlockLimits{{lanes, 1}, rows, 128, true} : BlockLimits{{8, 1}, rows, 128});
  }
  // A gradient gets most of its groups from chunks of the rows.
  if (gradient) return filling(std::span(lone_limits).subspan(1, 2), size, tuning.units / 4 + 1, shape);
  return filling(lone_limits, size, tuning.units, shape);
}

Block general_block(const Tuning& tuning, const ProductSize& size, Staging left, Staging right) {
  const auto shape = [&](const BlockLimits& limits) {
    return shaped(tuning, {limits.rows, limits.columns, plain_depth}, limits, left, right,
                  layered_staging_capacity(tuning));
  };
  if (std::min(size.rows, size.columns) <= lone_limits.back().columns) return shape(lone_limits.back());
  return filling(std::span(lone_limits).first(3).subspan(size.depth > plain_depth ? 1 : 0), size,
                 tuning.units, shape);
}

std::size_t reduction_items(const FusedMap& map) { return map.axis.outer * ceil_div(map.axis.inner, lanes); }

std::size_t reduction_split(const Plan& plan, const Step& step) {
  const auto* const map = step.as<FusedMap>();
  if (!plan.is_gpu_style() || map == nullptr || !map->reduces()) return 1;
  const std::size_t items = plan.tuning.group_size;
  const std::size_t depth = map->axis.inner > 1 ? map->axis.length : ceil_div(map->axis.length, lanes);
  std::size_t split = std::min({depth / 2, std::max(most_split / 2, depth / 16), items});
  // Slices are split only as far as work-items would otherwise be idle.
  if (plan.path() == Path::fused) {
    split = std::min(split, items / (plan.tile_rows() * reduction_items(*map)));
  } else if (map->axis.inner > 1) {
    split = std::min(split, items / reduction_items(*map));
  }
  return std::bit_floor(std::max<std::size_t>(1, split));
}

std::size_t staging_elements(const Plan& plan, std::size_t first_step, std::size_t end) {
  std::size_t elements = lanes;
  for (const Step& step : std::span(plan.steps).subspan(first_step, end - first_step)) {
    const Block block = is_block_product(step) || is_block_sum(step) ? block_of(plan, step) : Block{};
    const bool adds_up = block.split_k > 1 || reduction_split(plan, step) > 1;
    elements = std::max({elements, block.slab_elements(), adds_up ? plan.tuning.group_size * lanes : 0});
  }
  return elements;
}

}  // namespace flatnet
