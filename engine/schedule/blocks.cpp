#include "schedule/blocks.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "schedule/block_search.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

using Role = ir::Contract::Role;

constexpr std::size_t lanes = Block::lanes;

/// The choices for a product with a launch of its own, from the fastest block to the one that makes the most
/// groups.
constexpr std::array<BlockLimits, 4> lone_limits{
    {{16, 128, 128}, {8, 256, 64}, {4, 256, 64, true}, {4, 32, 32, true}}};

/// Returns the first choice that makes at least `blocks` blocks of `size`, or else the last choice.
template <class Shape>
Block filling(std::span<const BlockLimits> limits, const ProductSize& size, std::size_t blocks,
              const Shape& shape) {
  for (const BlockLimits& each : limits.first(limits.size() - 1)) {
    if (const Block block = shape(each); block.count(size) >= blocks) return block;
  }
  return shape(limits.back());
}

Block shaped(const Tuning& tuning, const BlockProblem& problem, BlockLimits limits) {
  limits.accumulators = std::min(limits.accumulators, tuning.accumulators);
  return fastest_block(tuning, problem, limits);
}

Staging staging_of_global(const Tuning& tuning) {
  return tuning.has_local_memory ? Staging::slab : Staging::direct;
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
  block.split_k =
      std::clamp<std::size_t>(size.depth / 8, 1, std::min(Block::most_split, items / block.across));
  // Whole groups of 8 splits can read a tile's rows in the order of the banks.
  if (block.split_k > 8) block.split_k -= block.split_k % 8;
  return block;
}

/// Returns the most vectors in a register tile of a product that a group computes for its own rows.
std::size_t tile_accumulators(const Plan& plan, const ProductSize& size) {
  const auto* const tile = plan.as<GpuTile>();
  // The gradient needs the registers that a larger register tile would take.
  const std::size_t most = tile == nullptr ? 8 : plan.has_gradient() ? 6 : 10;
  if (tile == nullptr || !tile->listed) return most;
  // A long list of steps takes long to build. The smallest tiles that cover the product have the least code.
  const std::size_t across = round_up(ceil_div(size.columns, lanes), 2);
  return std::min(most, ceil_div(size.rows, std::max<std::size_t>(1, plan.tuning.group_size / across)));
}

BlockProblem problem_of(const Plan& plan, const Step& step, const ProductSize& size) {
  const ir::Contract& contract = step.product()->contract;
  const bool fused = plan.path() == Path::fused;
  const bool gradient = contract.role == Role::gradient;
  const bool in_place = fused && !step.slides();
  const Staging copied = fused ? Staging::slab : staging_of_global(plan.tuning);
  // A slot's rows are aligned if they are whole vectors. The weights may start anywhere.
  const auto is_aligned = [&](std::size_t channels) {
    return copied == Staging::slab && channels % lanes == 0;
  };
  const Geometry& g = contract.geometry;
  return {size,
          {in_place ? Staging::in_place : copied, !gradient,
           is_aligned(contract.role == Role::transposed ? g.group_filters() : g.group_channels())},
          {in_place && gradient ? Staging::in_place : copied, contract.role == Role::transposed,
           gradient && is_aligned(g.group_filters())},
          fused ? plan.tuning.local_elements / 4 : layered_staging_capacity(plan.tuning)};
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

  const BlockProblem problem = problem_of(plan, step, size);
  const auto shape = [&](const BlockLimits& limits) { return shaped(tuning, problem, limits); };
  if (by_tile) {
    const std::size_t rows = fused && !step.slides() ? thresholds::most_tile_rows : 64;
    if (step.adds_to_gradient()) return shape({lanes, rows, 128, true});
    return shape({tile_accumulators(plan, size), rows, 128});
  }
  if (!step.adds_to_gradient()) return filling(lone_limits, size, tuning.units, shape);
  // A gradient gets most of its groups from chunks of the rows.
  const std::size_t chunks = std::max<std::size_t>(4, size.depth / 256);
  return filling(std::span(lone_limits).first(3), size, ceil_div(tuning.units, chunks),
                 [&](BlockLimits limits) {
                   limits.splits = true;
                   return shape(limits);
                 });
}

Block general_block(const Tuning& tuning, const ProductSize& size, bool left_along_depth,
                    bool right_along_depth) {
  constexpr std::size_t typical_depth = 4096;
  // The matrices' strides are not known to the compiler, so each fetched value needs an address of its own.
  Tuning frugal = tuning;
  frugal.fetched_values /= 2;
  const auto shape = [&](const BlockLimits& limits) {
    const ProductSize typical{std::min<std::size_t>(limits.rows, limits.accumulators * 16), limits.columns,
                              typical_depth};
    return shaped(frugal,
                  {typical,
                   {staging_of_global(tuning), left_along_depth},
                   {staging_of_global(tuning), right_along_depth},
                   layered_staging_capacity(tuning)},
                  limits);
  };
  if (std::min(size.rows, size.columns) <= lone_limits.back().columns) return shape(lone_limits.back());
  return filling(std::span(lone_limits).first(3), size, tuning.units, shape);
}

std::size_t vectors_in_flight(const Plan& plan, std::size_t width) {
  // The limit is MOST_IN_FLIGHT of cl/group_job.cl.
  const std::size_t most = std::min<std::size_t>(4, plan.tuning.fetched_values / lanes);
  return std::clamp<std::size_t>(ceil_div(plan.tile_rows() * ceil_div(width, lanes), plan.tuning.group_size),
                                 1, most);
}

std::size_t reduction_items(const FusedMap& map) { return map.axis.outer * ceil_div(map.axis.inner, lanes); }

std::size_t reduction_split(const Plan& plan, const Step& step) {
  const auto* const map = step.as<FusedMap>();
  if (!plan.is_gpu_style() || map == nullptr || !map->reduces()) return 1;
  const std::size_t items = plan.tuning.group_size;
  const std::size_t depth = map->axis.inner > 1 ? map->axis.length : ceil_div(map->axis.length, lanes);
  std::size_t split = std::min({depth / 2, std::max(Block::most_split / 2, depth / 16), items});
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
