// Makes a plan. It builds the goal's graph, chooses among the fused, layered and interpreted paths, and runs
// the passes of passes.hpp that this path needs.
#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

bool suits_fusing_on_cpu(const Plan& plan) {
  const std::size_t weights = plan.dense_weight_count();
  const bool few_weights = weights <= thresholds::fused_cpu_weights;
  const bool has_long_tile = plan.tile_rows() >= thresholds::shared_rows_per_thread;
  const std::size_t passes = plan.has_gradient() ? 3 : 1;
  const bool reuses_weights =
      plan.flops_per_row >= thresholds::fused_flops_per_weight * static_cast<double>(passes * weights);
  // OpenCL's convolutions are much faster where a work-item has whole images.
  const bool evaluates_images = !plan.has_gradient() && std::ranges::any_of(plan.steps, &Step::slides);
  if (!plan.is_for_host()) return few_weights || reuses_weights || evaluates_images;
  if (!plan.has_gradient()) return few_weights || reuses_weights || has_long_tile;
  std::size_t values = 0;
  for (const Step& step : plan.steps) {
    if (step.is_forward_product()) values += std::min(plan.goal.batch, weights) * step.out[0].width;
  }
  const bool is_short = plan.goal.batch != 0 && plan.goal.members == 1 && !plan.has_loops() &&
                        plan.dense_product_bytes() >= thresholds::shared_weight_bytes &&
                        weights >= thresholds::layered_weights_per_value * values;
  return (few_weights || reuses_weights) && !is_short;
}

/// Fusing pays while a tile stays on the chip and the weights are few enough for each group to read them all.
bool suits_fusing(const Plan& plan) {
  if (!plan.is_gpu_style()) return suits_fusing_on_cpu(plan);
  // The layered path would take a population's members one at a time.
  if (plan.goal.members > 1) return plan.steps.size() <= thresholds::fused_gpu_steps;
  const std::size_t widest =
      plan.has_gradient() ? thresholds::fused_gpu_training_units : thresholds::fused_gpu_units;
  return plan.tuning.has_local_memory && plan.tile_rows() >= thresholds::fused_gpu_least_rows &&
         plan.steps.size() <= thresholds::fused_gpu_steps && plan.widest_product() <= widest &&
         std::ranges::none_of(plan.steps,
                              [](const Step& step) { return step.product() != nullptr && step.slides(); });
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

/// Runs the passes that all paths share. In the result each value still has a slot of its own.
template <class Layout>
Plan placed(Plan plan, const ir::Graph& graph, const Schedule& schedule, bool on_one_device) {
  plan.layout = Layout{};
  fuse(plan, graph, schedule, on_one_device);
  measure_ports(plan);
  place_stages(plan, schedule);
  insert_transfers(plan);
  return plan;
}

void find_sections(Plan& plan) {
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    if (index == 0 || !plan.steps[index].place.is_in_section_of(plan.steps[index - 1].place))
      plan.sections.push_back({index, 0});
    ++plan.sections.back().count;
  }
}

bool uses_host(const Plan& plan) { return std::ranges::any_of(plan.stages, &Stage::on_host); }

bool fits_fused(Plan& plan, const Schedule& schedule) {
  // A sequence would not fit in local memory.
  if (uses_host(plan) || (plan.is_gpu_style() && plan.has_loops())) return false;
  if (plan.is_gpu_style()) return fit_gpu_tile(plan, schedule);
  run_images_by_row(plan);
  share_slots(plan);
  return fit_cpu_tile(plan, schedule);
}

Plan layered(const Plan& base, const ir::Graph& graph, const Schedule& schedule) {
  // On a GPU each step that fusion saves is a launch saved. So stages are first fused as if none needed the
  // host, and fused again if one does.
  const bool merges = base.is_for_host() || (base.is_gpu_style() && schedule.host_layers.empty());
  const auto place = base.is_gpu_style() ? placed<GpuLayers> : placed<CpuLayers>;
  Plan plan = place(base, graph, schedule, merges);
  if (merges && uses_host(plan)) plan = place(base, graph, schedule, false);
  if (plan.is_gpu_style()) join_launches(plan);
  share_slots(plan);
  arrange_layered_steps(plan);
  return plan;
}

/// Whether the interpreter can do this work. If it cannot, `Path::table` falls back to the layered path.
bool runs_in_interpreter(const Plan& plan) {
  const Goal& goal = plan.goal;
  const bool trains = goal.as<task::Training>() && goal.target_loss() && !goal.target_loss()->classes &&
                      goal.loss_kind() != Loss::formula && goal.unknowns == 0 &&
                      std::ranges::none_of(plan.network.layers, &Layer::frozen);
  const bool evaluates =
      (goal.purpose() == Purpose::outputs && !goal.drops_units()) || goal.as<task::LayerValues>();
  if (goal.formulas() || goal.sparse || goal.directions > 0 || (!trains && !evaluates)) return false;
  if (plan.is_for_host()) fail("the table-driven path needs an OpenCL device, not the host");
  for (std::size_t index = 0; index < plan.network.layers.size(); ++index) {
    const LayerKind kind = plan.network.layers[index].kind;
    if (has_window(kind))
      fail("the table-driven path cannot run layer {} ({}); use the layered path", index, to_string(kind));
  }
  return can_interpret(plan.network);
}

Plan choose_path(const Plan& base, const ir::Graph& graph, const Schedule& schedule) {
  const bool needs_layers =
      !schedule.host_layers.empty() || (!base.is_for_host() && schedule.products == Products::clblast);
  if (needs_layers && schedule.path != Path::automatic && schedule.path != Path::layered) {
    fail("host layers and CLBlast need the layered path");
  }
  if (schedule.path == Path::table && runs_in_interpreter(base)) {
    Plan plan = placed<Interpreted>(base, graph, schedule, false);
    plan.gradient_copies = plan.has_gradient() ? 1 : 0;
    return plan;
  }
  if (schedule.path == Path::fused || (schedule.path == Path::automatic && !needs_layers)) {
    Plan plan = (base.is_gpu_style() ? placed<GpuTile> : placed<CpuTile>)(base, graph, schedule, true);
    if (fits_fused(plan, schedule) && (schedule.path == Path::fused || suits_fusing(plan))) return plan;
    if (schedule.path == Path::fused) {
      fail<ResourceError>("one row of this network does not fit a fused tile on {}; use the layered path",
                          plan.device.id);
    }
  }
  return layered(base, graph, schedule);
}

std::string unfollowed_part(const Plan& plan, const Schedule& schedule) {
  if (schedule.path == Path::table && plan.path() != Path::table)
    return "`path`: the table-driven kernel lacks a layer of this network, or cannot do this work";
  if (schedule.lanes == Lanes::rows && !plan.rows_in_lanes())
    return "`lanes`: this network or these rows cannot have a row in each lane";
  if (schedule.tile_rows != 0 && (plan.path() != Path::fused || plan.tile_rows() != schedule.tile_rows))
    return "`tile_rows`: such a tile does not suit this network on this device";
  return {};
}

}  // namespace

bool is_interpreted(LayerKind kind) {
  using enum LayerKind;
  constexpr std::array in_table{input,      dense,   activation,  add,     multiply,
                                concat,     softmax, log_softmax, scaling, scale_shift,
                                layer_norm, dropout, flatten,     reshape, rotate};
  return std::ranges::count(in_table, kind) > 0;
}

bool can_interpret(const FlatNetwork& network) {
  return !has_sequences(network) && std::ranges::all_of(network.layers, [](const Layer& layer) {
    return is_interpreted(layer.kind) && layer.tied == 0 && !layer.norm_axis;
  });
}

Plan make_plan(const FlatNetwork& network, const Goal& goal, const DeviceInfo& device,
               const Schedule& schedule) {
  for (const std::size_t layer : schedule.host_layers) {
    if (layer == 0 || layer >= network.layers.size()) {
      fail("host layer {} is not one of the layers 1 to {}", layer, network.layers.size() - 1);
    }
  }
  Plan base;
  base.goal = with_resolved_loss(goal, network);
  base.network = seen_by_loss(network, base.goal.loss_kind());
  base.lookups = lookup_weights(base.network, goal.reads_non_zeros());
  base.device = device;
  base.tuning = tuning_for(device, network.precision, schedule);
  const ir::Graph graph = graph_for(base.network, base.goal, schedule.fuse);
  for (ir::Value value = 0; value < graph.size(); ++value) {
    const auto* const load = graph[value].as<ir::Load>();
    if (load != nullptr && load->port == ir::Load::Port::direction) base.directions = graph.width(value);
  }
  Plan plan = choose_path(base, graph, schedule);
  find_sections(plan);
  size_launches(plan, schedule);
  plan.unfollowed = unfollowed_part(plan, schedule);
  return plan;
}

}  // namespace flatnet
