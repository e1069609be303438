// Chooses where the work-items of a GPU's fused tile keep the gradient's sums from one tile to the next.
#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "schedule/blocks.hpp"
#include "schedule/passes.hpp"

namespace flatnet {
namespace {

/// The sums of the steps that add to the same weights in the same blocks.
struct SharedSums {
  Range weights;
  Block block;
  std::size_t blocks = 1;
  std::vector<Step*> steps{};

  [[nodiscard]] std::size_t item_vectors() const { return block.tile.rows * block.tile.vectors; }
};

std::vector<SharedSums> shared_sums(Plan& plan) {
  std::vector<SharedSums> all;
  for (Step& step : plan.steps) {
    if (!step.adds_to_gradient()) continue;
    const Range weights = step.gradient_range();
    const Block block = block_of(plan, step);
    auto same = std::ranges::find_if(all, [&](const SharedSums& each) {
      return each.weights.start == weights.start && each.weights.count == weights.count &&
             each.block == block;
    });
    if (same == all.end())
      same = all.insert(same, {weights, block, block.count(product_size(step, plan.tile_rows()))});
    same->steps.push_back(&step);
  }
  return all;
}

}  // namespace

void place_kept_sums(Plan& plan) {
  auto& tile = std::get<GpuTile>(plan.layout);
  std::vector<SharedSums> all = shared_sums(plan);
  // The registers go first to the sums that would move the most through the scratch.
  std::ranges::sort(all, std::greater(), [](const SharedSums& sums) {
    return std::tuple(sums.steps.size() * sums.block.items() * sums.item_vectors(), sums.weights.count,
                      sums.weights.start, sums.steps[0]);
  });
  std::map<std::size_t, std::size_t> counts;
  for (const SharedSums& sums : all) counts[sums.weights.start] = sums.weights.count;
  // If a group takes one tile and adds to each weight once, passing the sums through the scratch is a detour.
  const std::size_t rows_at_once = tile.rows * ceil_div(2 * plan.tuning.units, plan.goal.members);
  tile.keeps_in_scratch =
      plan.goal.batch == 0 || plan.goal.batch > rows_at_once ||
      std::cmp_less(counts.size(), std::ranges::count_if(plan.steps, &Step::adds_to_gradient));
  for (const SharedSums& sums : all) {
    KeptSums kept{.in_registers = !tile.listed && sums.blocks == 1 &&
                                  (tile.gradient_registers + sums.item_vectors()) * Block::lanes <=
                                      plan.tuning.held_values};
    if (kept.in_registers) {
      kept.first = std::exchange(tile.gradient_registers, tile.gradient_registers + sums.item_vectors());
    } else if (tile.keeps_in_scratch) {
      kept.first = tile.spill_elements / Block::lanes;
      tile.spill_elements += sums.blocks * sums.block.items() * sums.item_vectors() * Block::lanes;
    }
    for (Step* const step : sums.steps) {
      step->place.kept = kept;
      kept.shared = true;
    }
  }
  std::size_t covered = 0;
  for (const auto& [start, count] : counts) covered += count;
  if (plan.has_gradient() && covered == total_count(plan.dense_trainable())) tile.overwrites_gradient = true;
}

}  // namespace flatnet
