// Describes plans and their graphs as text, for `flatnet inspect` and the `plan()` calls.
#include <algorithm>

#include "core/basics.hpp"
#include "ir/print.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "schedule/launch_list.hpp"
#include "schedule/plan.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

std::size_t scratch_in_use(const Plan& plan) {
  if (plan.path() == Path::table) return plan.launch_rows * plan.interpreter_row_elements();
  if (plan.path() == Path::fused)
    return (plan.as<GpuTile>() ? plan.as<GpuTile>()->spill_elements : plan.tile().elements) *
           plan.partition(Range::to_end, 1, plan.tile().groups).groups;
  std::size_t elements = 0;
  for (const Slot& slot : plan.slots) elements += plan.launch_rows * slot.width + slot_slack;
  return elements;
}

std::string launches_text(const Plan& plan) {
  const std::size_t rows =
      std::min(plan.launch_rows, plan.goal.batch != 0 ? plan.goal.batch : thresholds::typical_gpu_rows);
  std::string text = fmt::format("\n{:>7}  {:>10}  launches for {} rows\n", "groups", "bytes", rows);
  for (const Launch& launch : launches_of(plan, rows)) {
    text += fmt::format("{:>7}  {:>10}  {}\n", launch.groups > 0 ? std::to_string(launch.groups) : "",
                        bytes_text(launch.bytes), launch.name);
  }
  return text;
}

}  // namespace

std::string path_text(const Plan& plan) {
  if (plan.path() == Path::table) return "table-driven";
  std::string text = plan.path() == Path::fused ? "fused" : "layered";
  if (plan.device.kind != DeviceKind::host) text += plan.is_gpu_style() ? ", GPU schedule" : ", CPU schedule";
  if (plan.path() == Path::fused)
    text += fmt::format(", tiles of {} rows in up to {} groups", plan.tile_rows(), plan.tile().groups);
  if (plan.rows_in_lanes()) text += ", a row in each lane";
  if (plan.is_gpu_style())
    text += fmt::format(", {} items a group, slabs up to {} deep", plan.tuning.group_size,
                        plan.tuning.slab_depth);
  if (const auto* tile = plan.as<GpuTile>(); tile != nullptr && tile->gradient_registers > 0)
    text += fmt::format(", {} sums held by each item", tile->gradient_registers * plan.tuning.lanes);
  return text;
}

std::string describe(const Plan& plan) {
  const std::size_t element = size_of(plan.type());
  std::string text = fmt::format("device   {} ({}), {}\npath     {}\nlaunch   up to {} rows\n",
                                 plan.device.id, plan.device.name, to_string(plan.type()),
                                 path_text(plan) + (plan.tuned ? ", as tuned" : ""), plan.launch_rows);
  if (!plan.unfollowed.empty()) text += fmt::format("ignored  {}\n", plan.unfollowed);
  text += fmt::format("memory   {} of weights, up to {} of scratch",
                      bytes_text(plan.weight_count() * element), bytes_text(scratch_in_use(plan) * element));
  if (plan.has_gradient()) {
    text += fmt::format(", {} of gradient", bytes_text((plan.gradient_copies * plan.gradient_stride() +
                                                        plan.goal.members * total_count(plan.lookups)) *
                                                       element));
  }
  text += fmt::format("\n\n{:>5}  {:<10}  {:>10}  {}\n", "layer", "place", "a row", "stage");
  for (const Stage& stage : plan.stages) {
    if (stage.bytes_per_row == 0) continue;
    text += fmt::format("{:>5}  {:<10}  {:>10}  {}\n", stage.layer == none ? "" : std::to_string(stage.layer),
                        stage.on_host ? "host" : plan.device.id, bytes_text(stage.bytes_per_row), stage.name);
  }
  return plan.is_for_host() || plan.path() == Path::table ? text : text + launches_text(plan);
}

std::string describe_graph(const FlatNetwork& network, const Goal& goal, const Schedule& schedule) {
  const Goal resolved = with_resolved_loss(goal, network);
  return ir::to_string(graph_for(seen_by_loss(network, resolved.loss_kind()), resolved, schedule.fuse));
}

}  // namespace flatnet
