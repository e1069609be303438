// Lays out the fused tile of a GPU in local memory, with its barriers and the registers that keep the
// gradient. Local memory is scarce, so a value takes over another's place wherever it can.
#include <algorithm>
#include <map>

#include "network/layers.hpp"
#include "schedule/blocks.hpp"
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
        use.padding = (ceil_div(use.width, Block::lanes) | 1U) * Block::lanes - use.width;
      }
    }
  }
}

/// Whether a step is a product that stages its weights but reads its left operand from the tile. It has
/// barriers of its own, and has read all of that operand before it writes.
bool stages_only_weights(const Plan& plan, const Step& step) {
  if (!is_block_product(step)) return false;
  const Block block = block_of(plan, step);
  return block.left == Staging::in_place && block.right != Staging::in_place;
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

/// Keeps as much of the gradient in registers, from one tile to the next, as fits. Steps that add to the same
/// weights share their registers.
void assign_gradient_registers(Plan& plan) {
  GpuTile& tile = tile_of(plan);
  std::map<std::size_t, std::size_t> register_of;
  std::size_t covered = 0;
  for (Step& step : plan.steps) {
    if (!step.adds_to_gradient()) continue;
    const auto [known, is_first] = register_of.try_emplace(step.gradient_range().start, none);
    const Block block = block_of(plan, step);
    if (is_first && block.count(product_size(step, plan.tile_rows())) == 1 &&
        (tile.gradient_registers + block.tile.rows) * Block::lanes <= plan.tuning.held_values) {
      known->second = tile.gradient_registers;
      tile.gradient_registers += block.tile.rows;
    }
    step.place.first_register = known->second;
    step.place.adds_again = !is_first;
    covered += is_first ? step.gradient_range().count : 0;
  }
  if (plan.has_gradient() && covered == total_count(plan.dense_trainable()))
    tile.gradient = GpuTile::Gradient::overwrites;
}

/// Returns the rows that give each work-item one register tile of the widest product.
std::size_t wanted_gpu_tile_rows(const Plan& plan) {
  std::size_t columns = 1;
  for (const Step& step : plan.steps) {
    if (step.product() != nullptr && !step.adds_to_gradient())
      columns = std::max(columns, product_size(step, 1).columns);
  }
  const std::size_t down = std::max<std::size_t>(1, plan.tuning.group_size / ceil_div(columns, Block::lanes));
  // The gradient needs the registers that a taller tile would take.
  const bool tall = !plan.has_gradient() && plan.tuning.accumulators >= 2 * Block::lanes;
  return std::min(thresholds::gpu_tile_rows, down * (tall ? 2 : 1) * Block::lanes);
}

/// Lays the tile out for so many rows, and then keeps as many of them as fit.
void lay_out_gpu_tile(Plan& plan, std::size_t rows) {
  GpuTile& tile = tile_of(plan);
  tile.rows = rows;
  pad_rows(plan);
  place_values(plan);
  // A driver keeps a little local memory for itself.
  const std::size_t local = plan.tuning.local_elements * 63 / 64;
  // A shorter tile has other blocks, whose slabs may take more local memory.
  for (std::size_t fitting = 0; tile.rows > 0; tile.rows = fitting < 8 ? fitting : fitting / 8 * 8) {
    fitting = (local - std::min(local, staging_elements(plan, 0, plan.steps.size()))) / tile.elements;
    if (fitting >= tile.rows) return;
  }
}

}  // namespace

bool fit_gpu_tile(Plan& plan, const Schedule& schedule) {
  const bool forced = schedule.tile_rows != 0;
  const std::size_t rows =
      forced ? std::min(schedule.tile_rows, thresholds::most_tile_rows) : wanted_gpu_tile_rows(plan);
  Plan spilling = plan;
  lay_out_gpu_tile(plan, rows);
  // Training has the shorter register tiles, so each row that its tile loses leaves work-items idle.
  const std::size_t enough =
      plan.has_gradient() ? rows * 3 / 4 : std::min(rows, thresholds::unspilled_tile_rows);
  if (plan.tile_rows() < (forced ? rows : enough)) {
    insert_spills(spilling);
    lay_out_gpu_tile(spilling, rows);
    if (spilling.tile_rows() > plan.tile_rows() &&
        tile_of(spilling).spill_elements * spilling.tile_rows() <= buffer_elements(plan))
      plan = std::move(spilling);
  }
  GpuTile& tile = tile_of(plan);
  if (tile.rows == 0) return false;
  place_barriers(plan);
  assign_gradient_registers(plan);
  for (Slot& slot : plan.slots) slot.offset *= tile.rows;
  tile.elements *= tile.rows;
  tile.spill_elements *= tile.rows;

  // A gradient's registers let only two groups share a compute unit, and each further group would add a copy
  // of the gradient.
  const std::size_t groups = plan.has_gradient() ? 2 * plan.tuning.units : plan.tuning.groups;
  set_groups(plan, tile,
             std::min(groups, buffer_elements(plan) / std::max<std::size_t>(1, tile.spill_elements)));
  if (plan.has_gradient() && !forced) {
    tile.small_batch_rows = thresholds::large_batch_rows;
    tile.one_group_rows =
        std::min(thresholds::large_batch_rows / 2,
                 static_cast<std::size_t>(thresholds::one_group_flops / plan.flops_per_row));
  }
  const auto* const training = plan.goal.as<task::Training>();
  if (training != nullptr && training->rule && plan.lookups.empty() && plan.overwrites_gradient() &&
      plan.goal.batch != 0 && plan.copies_for(plan.goal.batch) == 1)
    tile.gradient = GpuTile::Gradient::updates;
  return true;
}

}  // namespace flatnet
