#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

/// Fusing pays while a tile stays on the chip and the weights are few enough for each group to read them all.
bool suits_fusing(const Plan& plan) {
  if (plan.tuning.style == Style::cpu) return plan.weight_count() <= thresholds::fused_cpu_weights;
  return plan.tile_rows >= thresholds::fused_gpu_least_rows &&
         plan.steps.size() <= thresholds::fused_gpu_steps &&
         std::ranges::none_of(plan.steps, [](const Step& step) {
           return step.product() != nullptr &&
                  (step.slides() || step.product()->contract.geometry.filters > thresholds::fused_gpu_units);
         });
}

void measure_ports(Plan& plan) {
  for (const Step& step : plan.steps) {
    const auto* const load = step.as<ir::Load>();
    if (load != nullptr && load->port == ir::Load::Port::targets) plan.target_width = step.out[0].width;
    if (step.as<ir::Store>())
      plan.stored_width =
          std::max(plan.stored_width, step.in[0].width * (step.place.repeated ? plan.directions : 1));
  }
}

Plan scheduled(Plan plan, const ir::Graph& graph, Path path, const Schedule& schedule) {
  plan.path = path;
  fuse(plan, graph, schedule);
  measure_ports(plan);
  place_stages(plan, schedule);
  insert_transfers(plan);
  if (path == Path::fused && plan.tuning.style == Style::cpu) run_images_by_row(plan);
  share_slots(plan);
  return plan;
}

/// What else is asked of the table-driven path takes the layered one.
bool runs_from_table(const Plan& plan) {
  const Goal& goal = plan.goal;
  const bool trains = goal.purpose == Purpose::training && goal.loss.kind != Loss::formula && !goal.row_loss;
  const bool evaluates = goal.purpose == Purpose::outputs || goal.purpose == Purpose::layer_values;
  if (goal.dropout || (!trains && !evaluates)) return false;
  if (plan.is_for_host()) fail("the table-driven path needs an OpenCL device, not the host");
  for (std::size_t index = 0; index < plan.network.layers.size(); ++index) {
    const LayerKind kind = plan.network.layers[index].kind;
    if (has_window(kind))
      fail("the table-driven path cannot run layer {} ({}); use the layered path", index, to_string(kind));
  }
  return fits_table(plan.network);
}

Plan choose_path(const Plan& base, const ir::Graph& graph, const Schedule& schedule) {
  const bool needs_layers =
      !base.is_for_host() && (!schedule.host_layers.empty() || schedule.products == Products::clblast);
  if (needs_layers && schedule.path != Path::automatic && schedule.path != Path::layered) {
    fail("host layers and CLBlast need the layered path");
  }
  if (schedule.path == Path::table && runs_from_table(base)) {
    Plan plan = scheduled(base, graph, Path::table, schedule);
    plan.gradient_copies = plan.has_gradient() ? 1 : 0;
    return plan;
  }
  if (schedule.path == Path::fused || (schedule.path == Path::automatic && !needs_layers)) {
    Plan plan = scheduled(base, graph, Path::fused, schedule);
    const bool fits = std::ranges::none_of(plan.stages, &Stage::on_host) && fit_tile(plan, schedule);
    if (fits && (schedule.path == Path::fused || suits_fusing(plan))) return plan;
    if (schedule.path == Path::fused) {
      fail<ResourceError>("one row of this network does not fit a fused tile on {}; use the layered path",
                          plan.device.id);
    }
  }
  Plan plan = scheduled(base, graph, Path::layered, schedule);
  arrange_layered_steps(plan);
  return plan;
}

}  // namespace

bool is_in_table(LayerKind kind) {
  using enum LayerKind;
  constexpr std::array in_table{input,      dense,   activation,  add,     multiply,
                                concat,     softmax, log_softmax, scaling, scale_shift,
                                layer_norm, dropout, flatten,     reshape, rotate};
  return std::ranges::count(in_table, kind) > 0;
}

bool fits_table(const FlatNetwork& network) {
  return std::ranges::all_of(network.layers, is_in_table, &Layer::kind);
}

Plan make_plan(const FlatNetwork& network, const Goal& goal, const DeviceInfo& device,
               const Schedule& schedule) {
  for (const std::size_t layer : schedule.host_layers) {
    if (layer == 0 || layer >= network.layers.size()) {
      fail("host layer {} is not one of the layers 1 to {}", layer, network.layers.size() - 1);
    }
  }
  Plan base;
  base.goal = goal;
  base.goal.loss.kind =
      goal.has_loss() && !goal.row_loss ? resolve_loss(network, goal.loss.kind) : Loss::automatic;
  base.network = seen_by_loss(network, base.goal.loss.kind);
  base.device = device;
  base.tuning = tuning_for(device, network.precision, schedule.style);
  if (base.tuning.style == Style::gpu && schedule.group_size != 0)
    base.tuning.group_size = std::min(schedule.group_size, device.work_group_size);
  if (goal.purpose == Purpose::jacobian)
    base.directions = std::min(network.layer_counts.front(), network.layer_counts.back());
  Plan plan = choose_path(base, graph_for(base.network, base.goal, schedule.fuse), schedule);
  size_launches(plan, schedule);
  return plan;
}

}  // namespace flatnet
