// Lays out the fused tile of a GPU in local memory, with its barriers. Local memory is scarce, so a value
// takes over another's place wherever it can.
#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "network/layers.hpp"
#include "schedule/block_search.hpp"
#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

GpuTile& tile_of(Plan& plan) { return std::get<GpuTile>(plan.layout); }

/// Whether a step's code can skip the padding after each row.
bool skips_padding(const Step& step) {
  const auto spans_row = [&](Range weights) {
    return weights.count == 1 || weights.count == step.widest_row();
  };
  if (const auto* map = step.as<FusedMap>())
    return (map->axis.length == 1 || map->axis.count() == 1) &&
           std::ranges::all_of(map->parameters, spans_row);
  if (const auto* piece = step.as<ir::Piece>()) return piece->runs == 1;
  if (const auto* sums = step.as<ir::Accumulate>()) return sums->weights.count == step.in[0].width;
  if (step.product() != nullptr) return !step.slides();
  return step.as<ir::Load>() || step.as<ir::Store>() || step.as<Transfer>();
}

/// Pads each row to an odd number of whole vectors. That keeps each row aligned, and neighbouring rows in
/// different banks.
void pad_rows(Plan& plan) {
  std::vector<bool> dense(plan.slots.size());
  for (const Step& step : plan.steps) {
    for (const SlotUse use : step.slots()) dense[use.slot] = dense[use.slot] || !skips_padding(step);
    // A copy would leave its result's padding unwritten.
    if (step.as<ir::Piece>()) dense[step.out[0].slot] = true;
  }
  for (Step& step : plan.steps) {
    for (auto* uses : {&step.in, &step.out}) {
      for (SlotUse& use : *uses) {
        if (dense[use.slot] || use.width == 1 || plan.slots[use.slot].spilled) continue;
        use.padding = Block::odd_pitch(use.width) - use.width;
      }
    }
  }
}

/// Whether a step is a product that stages its weights but reads its left operand from the tile. It has
/// barriers of its own, and has read all of that operand before it writes.
bool stages_only_weights(const Plan& plan, const Step& step) {
  if (!is_block_product(step)) return false;
  const Block block = block_of(plan, step);
  return block.left.staging == Staging::in_place && block.right.staging != Staging::in_place;
}

std::size_t extent_of(SlotUse use) { return round_up(use.pitch(), Block::lanes); }

/// A first-fit allocator for the values that are live. Its offsets are those of a tile of one row.
class OffsetAllocator {
 public:
  /// Takes the first gap that is wide enough.
  std::size_t take(std::size_t extent) {
    std::size_t offset = 0;
    for (const auto& [start, length] : taken_) {
      if (start >= offset + extent) break;
      offset = start + length;
    }
    taken_[offset] = extent;
    size_ = std::max(size_, offset + extent);
    return offset;
  }
  void give_back(std::size_t offset) { taken_.erase(offset); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::map<std::size_t, std::size_t> taken_;
  std::size_t size_ = 0;
};

/// Sets the slots' offsets and the plan's sizes as for a tile of one row.
void place_values(Plan& plan) {
  std::vector<std::size_t> last_use = last_uses(plan);
  std::vector<bool> has_place(plan.slots.size());
  OffsetAllocator local;
  OffsetAllocator spills;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    const auto release = [&](SlotUse use) {
      if (last_use[use.slot] != index) return;
      last_use[use.slot] = none;
      // The barriers do not cover global memory, so a spilled value's place is never reused.
      if (!plan.slots[use.slot].spilled) local.give_back(plan.slots[use.slot].offset);
    };
    const bool is_product = step.product() != nullptr;
    const bool frees_left = stages_only_weights(plan, step) &&
                            block_of(plan, step).count(product_size(step, plan.tile_rows())) == 1;
    const std::span elementwise_operands = std::span(step.in).subspan(is_product ? 1 : 0);
    // A result may overwrite an operand, if the work-item that writes each element is the last to read it.
    for (const SlotUse result :
         is_product || step.as<FusedMap>() ? std::span(step.out) : std::span<const SlotUse>()) {
      const auto spent = std::ranges::find_if(elementwise_operands, [&](SlotUse each) {
        const bool is_elementwise =
            is_product ? frees_left || each.slot != step.in[0].slot : each.width == step.widest_row();
        return last_use[each.slot] == index && is_elementwise && each.width == result.width &&
               each.padding == result.padding;
      });
      if (spent == elementwise_operands.end()) continue;
      plan.slots[result.slot].offset = plan.slots[spent->slot].offset;
      has_place[result.slot] = true;
      last_use[spent->slot] = none;
    }
    if (frees_left && std::ranges::count(elementwise_operands, step.in[0].slot, &SlotUse::slot) == 0)
      release(step.in[0]);
    for (const SlotUse result : step.out) {
      Slot& slot = plan.slots[result.slot];
      if (!has_place[result.slot]) slot.offset = (slot.spilled ? spills : local).take(extent_of(result));
      has_place[result.slot] = true;
    }
    std::ranges::for_each(step.slots(), release);
  }
  tile_of(plan).elements = local.size();
  tile_of(plan).spill_elements = spills.size();
}

/// A step needs a barrier only if it touches memory that was written since the last barrier, or writes memory
/// that was read since then.
void place_barriers(Plan& plan) {
  const auto meet = [&](const std::vector<SlotUse>& some, const std::vector<SlotUse>& others) {
    return std::ranges::any_of(some, [&](SlotUse a) {
      return std::ranges::any_of(others, [&](SlotUse b) {
        const Slot& first = plan.slots[a.slot];
        const Slot& second = plan.slots[b.slot];
        return !first.spilled && !second.spilled && first.offset < second.offset + extent_of(b) &&
               second.offset < first.offset + extent_of(a);
      });
    });
  };
  std::vector<SlotUse> read;
  std::vector<SlotUse> written;
  const std::size_t first_repeated = plan.first_repeated();
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    Step& step = plan.steps[index];
    const bool has_own = stages_only_weights(plan, step);
    // The tile and each direction end with a barrier, but the first direction starts without one.
    step.place.waits =
        !has_own && (index == first_repeated || meet(step.slots(), written) || meet(step.out, read));
    if (has_own || step.place.waits) read = written = {};
    read.insert(read.end(), step.in.begin(), step.in.end());
    written.insert(written.end(), step.out.begin(), step.out.end());
  }
}

/// A number of rows for the tile, with an estimate of the time for each row, in the unit of `block_cost`.
struct TileHeight {
  double cost = std::numeric_limits<double>::infinity();
  std::size_t rows = 0;

  auto operator<=>(const TileHeight&) const = default;
};

/// A batch of up to so many rows is not split among groups.
std::size_t one_group_rows(const Plan& plan) {
  return std::min(thresholds::large_batch_rows / 2,
                  static_cast<std::size_t>(thresholds::one_group_flops / plan.flops_per_row));
}

/// Returns the most rows that a tile is worth. A small batch gives each group few rows, and a tile that is
/// shaped for those has the least work for each work-item.
std::size_t most_useful_rows(const Plan& plan) {
  const std::size_t batch = plan.goal.batch;
  if (batch == 0 || !plan.has_gradient()) return thresholds::gpu_tile_rows;
  const std::size_t parts =
      batch <= one_group_rows(plan) ? 1 : ceil_div(plan.tuning.units, plan.goal.members);
  return round_up(
      std::clamp(ceil_div(batch, parts), thresholds::small_batch_part_rows, thresholds::gpu_tile_rows), 8);
}

/// Returns the heights that are worth trying, from the fastest to the slowest.
std::vector<TileHeight> heights_by_cost(Plan& plan) {
  // A deep network has few kinds of product, so each kind's block is searched for only once.
  std::map<std::array<std::size_t, 5>, std::vector<const Step*>> kinds;
  for (const Step& step : plan.steps) {
    if (!is_block_product(step)) continue;
    const auto [rows, columns, depth, groups] = product_size(step, 1);
    kinds[{rows, columns, depth, groups, static_cast<std::size_t>(step.product()->contract.role)}].push_back(
        &step);
  }
  std::vector<TileHeight> heights;
  for (std::size_t rows = most_useful_rows(plan); rows > 0; rows -= rows > 8 ? 8 : 1) {
    tile_of(plan).rows = rows;
    // Every step takes each work-item some instructions, however few rows there are.
    auto cost = static_cast<double>(plan.steps.size() * plan.tuning.group_size);
    for (const auto& [kind, steps] : kinds) {
      cost += static_cast<double>(steps.size()) *
              block_cost(plan.tuning, block_of(plan, *steps[0]), product_size(*steps[0], rows));
    }
    heights.push_back({cost / static_cast<double>(rows), rows});
  }
  std::ranges::sort(heights);
  return heights;
}

/// Lays the tile out for the first of the heights that fits local memory, and returns that height. Its cost
/// then includes the spills.
TileHeight lay_out_first_fitting(Plan& plan, std::span<const TileHeight> heights) {
  pad_rows(plan);
  tile_of(plan).listed = plan.tuning.skips_barriers && plan.steps.size() > thresholds::written_out_steps;
  // A driver keeps a little local memory for itself.
  const std::size_t local = plan.tuning.local_elements * 63 / 64;
  std::size_t least_elements = 0;
  double spilling = 0;
  for (const Step& step : plan.steps) {
    least_elements = std::max(least_elements, step.widest_row());
    spilling += step.as<Transfer>() ? thresholds::spill_cost * static_cast<double>(step.widest_row()) : 0;
  }
  GpuTile& tile = tile_of(plan);
  for (const auto [cost, rows] : heights) {
    if (rows * least_elements > local) continue;
    // Each height has its own blocks, which decide where results can take their operands' places.
    tile.rows = rows;
    place_values(plan);
    if (rows * tile.elements + staging_elements(plan, 0, plan.steps.size()) <= local)
      return {cost + spilling, rows};
    // Such places save at most half of the tile, so most heights need not be tried.
    least_elements = std::max(least_elements, tile.elements / 2);
  }
  tile.rows = 0;
  return {};
}

/// Chooses the tile's rows, and whether to spill values so that more rows fit.
void lay_out_gpu_tile(Plan& plan, std::size_t forced_rows) {
  std::vector<TileHeight> heights = heights_by_cost(plan);
  if (forced_rows != 0) {
    std::erase_if(heights, [&](TileHeight each) { return each.rows >= forced_rows; });
    heights.insert(heights.begin(), {-std::numeric_limits<double>::infinity(), forced_rows});
  }
  Plan spilling = plan;
  const TileHeight plain = lay_out_first_fitting(plan, heights);
  if (plain.rows == heights[0].rows) return;
  insert_spills(spilling);
  if (lay_out_first_fitting(spilling, heights).cost < plain.cost &&
      tile_of(spilling).spill_elements * spilling.tile_rows() <= buffer_elements(plan))
    plan = std::move(spilling);
}

}  // namespace

bool fit_gpu_tile(Plan& plan, const Schedule& schedule) {
  const bool forced = schedule.tile_rows != 0;
  lay_out_gpu_tile(plan, std::min(schedule.tile_rows, thresholds::most_tile_rows));
  GpuTile& tile = tile_of(plan);
  if (tile.rows == 0) return false;
  place_barriers(plan);
  for (Slot& slot : plan.slots) slot.offset *= tile.rows;
  tile.elements *= tile.rows;
  tile.spill_elements *= tile.rows;
  place_kept_sums(plan);
  if (tile.spill_elements > buffer_elements(plan)) return false;

  // A gradient's registers let only two groups share a compute unit, and each further group would add a copy
  // of the gradient.
  const std::size_t groups = plan.has_gradient() ? 2 * plan.tuning.units : plan.tuning.groups;
  const std::size_t scratch =
      std::min(buffer_elements(plan), thresholds::gpu_scratch_bytes / size_of(plan.type()));
  set_groups(plan, tile,
             std::clamp<std::size_t>(scratch / std::max<std::size_t>(1, tile.spill_elements), 1, groups));
  if (plan.has_gradient() && !forced) {
    tile.small_batch_rows = thresholds::large_batch_rows;
    tile.one_group_rows = one_group_rows(plan);
  }
  tile.takes_steps =
      tile.overwrites_gradient && could_take_steps(plan) && plan.copies_for(plan.goal.batch) == 1;
  return true;
}

}  // namespace flatnet
