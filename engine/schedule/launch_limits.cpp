// Keeps a launch within what the device can hold, and within the time that a display's watchdog allows.
#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

/// The scratch that one call may use.
std::size_t call_scratch(const Plan& plan) {
  const std::size_t bytes =
      plan.is_gpu_style() ? thresholds::gpu_scratch_bytes : thresholds::cpu_scratch_bytes;
  return std::min(bytes, plan.device.memory_bytes / 4) / size_of(plan.type());
}

}  // namespace

std::size_t buffer_elements(const Plan& plan) {
  return std::min(plan.device.buffer_bytes / size_of(plan.type()), limits::launch_values);
}

double launch_flops(const Plan& plan) {
  return launch_flops(plan.device) / (plan.path() == Path::table ? thresholds::interpreter_slowness : 1);
}

std::size_t affordable_gradient_copies(const Plan& plan) {
  const std::size_t elements =
      std::min(buffer_elements(plan), thresholds::gradient_copy_bytes / size_of(plan.type()));
  return std::max<std::size_t>(1, elements / plan.gradient_stride());
}

void set_groups(Plan& plan, FusedTile& tile, std::size_t groups) {
  tile.groups = groups;
  if (!plan.has_gradient()) return;
  plan.gradient_copies = std::min(ceil_div(groups, plan.goal.members), affordable_gradient_copies(plan));
  tile.groups = std::min(groups, plan.gradient_copies * plan.goal.members);
}

bool could_take_steps(const Plan& plan) {
  const auto* const training = plan.goal.as<task::Training>();
  return training != nullptr && training->rule && plan.lookups.empty() && plan.goal.batch != 0;
}

void size_launches(Plan& plan, const Schedule& schedule) {
  const std::size_t capacity = buffer_elements(plan) - std::min(buffer_elements(plan), slot_slack);
  // The host stores straight into its result, so a Jacobian of any width can be planned there.
  const std::size_t stored = plan.is_for_host() ? std::min(plan.stored_width, capacity) : plan.stored_width;
  // Rows that are not on the device pass through buffers of these widths.
  const std::array<std::size_t, 5> widths{
      plan.goal.sparse ? 2 * sizeof(std::int64_t) / size_of(plan.type()) : plan.network.layer_counts.front(),
      plan.scatter_width, std::max<std::size_t>(plan.target_width, plan.network.layer_counts.back()), stored,
      plan.path() == Path::table ? plan.interpreter_row_elements() : 2};
  std::size_t widest = std::ranges::max(widths);
  std::size_t total = widest;
  if (plan.path() == Path::layered) {
    for (const Slot& slot : plan.slots) {
      total += slot.width;
      if (!slot.on_host) widest = std::max(widest, slot.width);
    }
  }
  if (widest > capacity) {
    fail<ResourceError>("one row needs {} values, too many for {}, whose largest buffer is {}", widest,
                        plan.device.id, bytes_text(plan.device.buffer_bytes));
  }
  const auto rows_in_time = static_cast<std::size_t>(launch_flops(plan) / plan.flops_per_row);
  plan.launch_rows =
      std::max<std::size_t>(1, std::min({capacity / widest, call_scratch(plan) / total, rows_in_time}));
  // A chain's products are shaped for the rows of one tile, so no group may get more.
  if (plan.as<GpuLayers>())
    plan.launch_rows = std::min(plan.launch_rows, thresholds::launch_tiles * plan.tile_rows());
  if (schedule.launch_rows != 0) plan.launch_rows = std::min(plan.launch_rows, schedule.launch_rows);
}

}  // namespace flatnet
