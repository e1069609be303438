#include "plan/plan.hpp"

#include <algorithm>
#include <set>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "plan/lower.hpp"

namespace flatnet {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

bool is_host(const Plan& plan) { return plan.device.kind == DeviceKind::host; }

/// The elements that one of the device's buffers can hold.
std::size_t buffer_elements(const Plan& plan) {
  return std::min(plan.device.buffer_bytes / size_of(plan.type()), limits::launch_values);
}

/// The scratch that one call may use, in elements. A CPU's is small, to stay near its caches.
std::size_t scratch_elements(const Plan& plan) {
  const std::size_t bytes = plan.tuning.style == Style::gpu ? 256 * mebibyte : 32 * mebibyte;
  return std::min(bytes, plan.device.memory_bytes / 4) / size_of(plan.type());
}

/// Work that even a weak GPU finishes well within a display watchdog's two seconds.
double launch_flops(const Plan& plan) {
  if (is_host(plan) || plan.device.kind == DeviceKind::cpu) return 1e18;
  return (plan.path == Path::table ? 5e7 : 5e8) * static_cast<double>(plan.device.compute_units);
}

double step_flops(const Step& step) {
  const auto outputs = static_cast<double>(step.geometry.output().size());
  if (step.is_product()) return 2 * outputs * static_cast<double>(step.geometry.fan_in());
  if (step.is_pool()) return 2 * outputs * static_cast<double>(step.geometry.taps());
  return static_cast<double>(step.lines.size() * (1 + step.program.nodes.size()));
}

/// Estimates each stage's memory, and sends to the host those of which the device cannot hold or run one row.
void place_stages(Plan& plan, const Schedule& schedule) {
  std::vector<std::set<std::size_t>> values(plan.stages.size());
  for (const Step& step : plan.steps) {
    values[step.stage].insert(step.in.begin(), step.in.end());
    values[step.stage].insert(step.out.begin(), step.out.end());
    plan.flops_per_row += step_flops(step) * static_cast<double>(step.repeated ? plan.directions : 1);
    if (step.slides() && step_flops(step) > launch_flops(plan)) plan.stages[step.stage].on_host = true;
  }
  for (std::size_t index = 0; index < plan.stages.size(); ++index) {
    Stage& stage = plan.stages[index];
    values[index].erase(none);
    std::size_t widest = 0;
    for (const std::size_t value : values[index]) {
      stage.bytes_per_row += plan.slots[value].width * size_of(plan.type());
      widest = std::max(widest, plan.slots[value].width);
    }
    if (is_host(plan)) continue;
    const bool fits =
        widest + slot_slack <= buffer_elements(plan) && stage.bytes_per_row <= plan.device.memory_bytes / 2;
    if (!fits && stage.layer == none) {
      fail<ResourceError>("a row of {} values is too large for {}, whose largest buffer is {}", widest,
                          plan.device.id, bytes_text(plan.device.buffer_bytes));
    }
    stage.on_host |= !fits || std::ranges::count(schedule.host_layers, stage.layer) > 0;
  }
}

void lay_out_tile(Plan& plan, std::size_t rows) {
  plan.tile_rows = rows;
  plan.tile_elements = 0;
  for (Slot& slot : plan.slots) {
    slot.offset = plan.tile_elements;
    plan.tile_elements += round_up((slot.one_row ? 1 : rows) * slot.width, slot_slack) + slot_slack;
  }
  if (!plan.rows_in_lanes) return;
  plan.spare_offset = plan.tile_elements;
  plan.tile_elements +=
      rows * round_up(std::ranges::max(plan.slots, {}, &Slot::width).width, plan.tuning.lanes);
}

/// Gradient copies are worth memory only up to a point: each is read and cleared at every step.
std::size_t affordable_copies(const Plan& plan) {
  const std::size_t elements = std::min(buffer_elements(plan), 64 * mebibyte / size_of(plan.type()));
  return std::max<std::size_t>(1, elements / plan.gradient_stride());
}

/// Sizes the tile and the groups of the fused path. False if not even one row fits.
bool fit_fused(Plan& plan, const Schedule& schedule) {
  const bool gpu = plan.tuning.style == Style::gpu;
  const std::size_t room =
      gpu ? std::min<std::size_t>(plan.device.local_bytes, 48 << 10) * 15 / 16 / size_of(plan.type())
          : buffer_elements(plan);
  const std::size_t comfortable = gpu ? room : std::min(room, 8 * mebibyte / size_of(plan.type()));
  // A gradient, and weights that overflow the nearer caches, are visited once a tile, so they get a longer
  // one.
  std::size_t rows =
      plan.has_gradient() || plan.weight_count() * size_of(plan.type()) > mebibyte / 4 ? 96 : 48;
  if (gpu) rows = 64;
  if (schedule.tile_rows != 0) rows = std::min<std::size_t>(schedule.tile_rows, 4096);
  if (plan.rows_in_lanes) {
    // Such a tile cannot shrink.
    lay_out_tile(plan, plan.tuning.lane_tile_rows());
    plan.rows_in_lanes = plan.tile_elements <= room;
  }
  if (!plan.rows_in_lanes) {
    lay_out_tile(plan, rows);
    while (plan.tile_rows > 1 && plan.tile_elements > comfortable) lay_out_tile(plan, plan.tile_rows / 2);
  }
  if (plan.tile_elements > room) return false;

  plan.groups = gpu ? plan.tuning.groups : std::min(plan.tuning.groups, room / plan.tile_elements);
  if (plan.has_gradient()) {
    plan.gradient_copies = std::min(ceil_div(plan.groups, plan.goal.members), affordable_copies(plan));
    plan.groups = std::min(plan.groups, plan.gradient_copies * plan.goal.members);
  }
  // With spare parts a faster core takes more of them, and each copy of the gradient still sums the same
  // rows.
  const bool small = !plan.has_gradient() || plan.gradient_stride() * size_of(plan.type()) <= mebibyte / 16;
  if (!gpu && small && plan.groups > 1 && plan.goal.members == 1 &&
      4 * plan.groups * std::max(plan.tile_elements, plan.gradient_stride()) <= room) {
    plan.turns = 4;
    plan.gradient_copies *= plan.turns;
  }
  // On a CPU a group must be worth waking a thread for, and in training worth its own gradient copy.
  const auto worth_a_thread = static_cast<std::size_t>(1 + 5e5 / plan.flops_per_row);
  const auto worth_a_copy =
      static_cast<std::size_t>(1 + 64 * static_cast<double>(plan.weight_count()) / plan.flops_per_row);
  plan.group_rows = std::max(worth_a_thread, plan.has_gradient() ? worth_a_copy : 1);
  if (gpu || schedule.tile_rows != 0) plan.group_rows = plan.tile_rows;
  return true;
}

/// Spreads the rows of each gradient step over enough copies to keep the device busy.
void slice_gradients(Plan& plan) {
  const std::size_t items = plan.tuning.groups * plan.tuning.group_size;
  for (Step& step : plan.steps) {
    if (!step.adds_to_gradient()) continue;
    if (!is_host(plan) && !step.on_host && !step.clblast) {
      const std::size_t tiles =
          ceil_div(step.gradient_range().count, plan.tuning.accumulators * plan.tuning.lanes);
      step.slices = std::min({ceil_div(items, tiles), affordable_copies(plan), std::size_t{128}});
    }
    plan.gradient_copies = std::max(plan.gradient_copies, step.slices);
  }
}

/// In training a packed copy would be written out after every step, only to be read back once.
void block_wide_products(Plan& plan) {
  for (Step& step : plan.steps) {
    step.blocked = is_host(plan) && plan.has_gradient() && step.is_product() && !step.slides() &&
                   std::min(step.geometry.channels, step.geometry.filters) >= 64;
  }
}

void cut_batch(Plan& plan, const Schedule& schedule) {
  const std::size_t room = buffer_elements(plan) - std::min(buffer_elements(plan), slot_slack);
  // The host stores straight into its result, so a Jacobian of any width can be planned there.
  const std::size_t stored = is_host(plan) ? std::min(plan.stored_width, room) : plan.stored_width;
  // Rows that are not on the device pass through buffers of these widths.
  const std::array<std::size_t, 4> widths{plan.network.layer_counts.front(),
                                          plan.network.layer_counts.back() + (plan.goal.weighted ? 1 : 0),
                                          stored, plan.path == Path::table ? plan.table_row_elements() : 2};
  std::size_t widest = std::ranges::max(widths);
  std::size_t total = widest;
  if (plan.path == Path::layered) {
    for (const Slot& slot : plan.slots) {
      total += slot.width;
      if (!slot.on_host) widest = std::max(widest, slot.width);
    }
  }
  if (widest > room) {
    fail<ResourceError>("one row needs {} values, too many for {}, whose largest buffer is {}", widest,
                        plan.device.id, bytes_text(plan.device.buffer_bytes));
  }
  const auto patience = static_cast<std::size_t>(launch_flops(plan) / plan.flops_per_row);
  plan.launch_rows =
      std::max<std::size_t>(1, std::min({room / widest, scratch_elements(plan) / total, patience}));
  if (schedule.launch_rows != 0) plan.launch_rows = std::min(plan.launch_rows, schedule.launch_rows);
}

/// Fusing pays while a tile stays on the chip and the weights are few enough for each group to read them all.
bool suits_fusing(const Plan& plan) {
  if (plan.tuning.style == Style::cpu) return plan.weight_count() <= std::size_t{1} << 20;
  return plan.tile_rows >= 16 && std::ranges::none_of(plan.steps, [](const Step& step) {
           return step.is_product() && (!step.geometry.is_dense() || step.geometry.filters > 128);
         });
}

/// OpenCL has the commonest steps in this layout, on flat rows.
bool runs_in_lanes(const Step& step, bool on_host) {
  using enum StepKind;
  if (step.slides() || on_host) return !step.slides();
  constexpr std::array others{channel_affine, channel_sums, copy_columns, softmax, loss};
  return step.kind <= product_gradient ||
         (std::ranges::count(others, step.kind) > 0 && step.lines.size() == step.lines.length);
}

/// The share of the products' work that would be padding, with units in the lanes.
double padded_share(const Plan& plan) {
  double useful = 0;
  double all = 1;
  for (const Step& step : plan.steps) {
    if (step.kind != StepKind::product) continue;
    useful += static_cast<double>(step.geometry.channels * step.geometry.filters);
    all += static_cast<double>(step.geometry.channels * round_up(step.geometry.filters, plan.tuning.lanes));
  }
  return 1 - useful / all;
}

/// With a row in each lane no vector is padded and no weight is packed. But every weight is then read on its
/// own, which only pays while the weights and the tile stay in the nearer caches.
bool puts_rows_in_lanes(const Plan& plan, const Schedule& schedule) {
  const bool able = plan.tuning.style == Style::cpu && std::ranges::all_of(plan.steps, [&](const Step& step) {
                      return runs_in_lanes(step, is_host(plan));
                    });
  if (!able || schedule.lanes != Lanes::automatic) return able && schedule.lanes == Lanes::rows;
  // OpenCL has only whole tiles, which members with a row or two each would leave nearly empty.
  if (schedule.tile_rows != 0 || (!is_host(plan) && plan.goal.members > 1)) return false;
  // A gradient must turn the deltas. Without padding to save, only a short step repays that, by packing no
  // weights.
  const bool short_steps =
      is_host(plan) && (plan.goal.members > 1 || plan.goal.batch < 512 * plan.tuning.groups);
  if (plan.has_gradient() && !short_steps && plan.weight_count() > 2048 && padded_share(plan) < 0.05)
    return false;
  const std::size_t widest = plan.has_gradient() && is_host(plan) ? 256 : 128;
  return plan.network.layer_index.back() <= 4096 && std::ranges::none_of(plan.steps, [&](const Step& step) {
           return step.is_product() && step.geometry.filters > widest;
         });
}

Plan lowered(Plan plan, Path path, const Schedule& schedule) {
  plan.path = path;
  lower(plan, schedule);
  remove_dead_steps(plan);
  if ((path == Path::fused || is_host(plan)) && schedule.fuse) merge_maps_into_products(plan);
  place_stages(plan, schedule);
  insert_transfers(plan);
  if (path == Path::fused && plan.tuning.style == Style::cpu) run_images_by_row(plan);
  share_slots(plan);
  return plan;
}

void check_table(const Plan& plan) {
  if (is_host(plan)) fail("the table-driven path needs an OpenCL device, not the host");
  if (const std::optional<std::size_t> layer = layer_beyond_table(plan.network)) {
    fail("the table-driven path cannot run layer {} ({}); use the layered path", *layer,
         to_string(plan.network.layers[*layer].kind));
  }
}

Plan choose_path(const Plan& base, const Schedule& schedule) {
  const bool needs_layers =
      !is_host(base) && (!schedule.host_layers.empty() || schedule.products == Products::clblast);
  if (needs_layers && schedule.path != Path::automatic && schedule.path != Path::layered) {
    fail("host layers and CLBlast need the layered path");
  }
  const bool in_table =
      base.goal.purpose <= Purpose::training && base.goal.loss != Loss::formula && !base.goal.dropout;
  if (schedule.path == Path::table && in_table) {
    check_table(base);
    Plan plan = lowered(base, Path::table, schedule);
    plan.gradient_copies = plan.has_gradient() ? 1 : 0;
    return plan;
  }
  if (schedule.path == Path::fused || (schedule.path == Path::automatic && !needs_layers)) {
    Plan plan = lowered(base, Path::fused, schedule);
    plan.rows_in_lanes = puts_rows_in_lanes(plan, schedule);
    const bool fits = std::ranges::none_of(plan.stages, &Stage::on_host) && fit_fused(plan, schedule);
    if (fits && (schedule.path == Path::fused || suits_fusing(plan))) return plan;
    if (schedule.path == Path::fused) {
      fail<ResourceError>("one row of this network does not fit a fused tile on {}; use the layered path",
                          plan.device.id);
    }
  }
  Plan plan = lowered(base, Path::layered, schedule);
  slice_gradients(plan);
  block_wide_products(plan);
  return plan;
}

}  // namespace

std::size_t Plan::end_of_run(std::size_t step) const {
  std::size_t end = step + 1;
  while (steps[step].by_row && end < steps.size() && steps[end].by_row &&
         steps[end].repeated == steps[step].repeated)
    ++end;
  return end;
}

std::size_t Plan::first_repeated() const {
  return static_cast<std::size_t>(std::ranges::find_if(steps, &Step::repeated) - steps.begin());
}

Partition Plan::partition(std::size_t rows, std::size_t members, std::size_t most_groups) const {
  const std::size_t most = ceil_div(most_groups, goal.members);
  const std::size_t worth =
      std::clamp<std::size_t>(rows / std::max<std::size_t>(group_rows, 512) / most, 1, turns);
  const std::size_t parts = std::clamp<std::size_t>(rows / group_rows, 1, most) * worth;
  // A driver hands out the groups as its threads come free. The host's threads claim their parts.
  if (turns > 1 && !is_host(*this)) return {parts, parts};
  return {parts,
          std::clamp<std::size_t>(rows * members / group_rows, 1, std::min(most_groups, members * parts))};
}

std::size_t Plan::copies_for(std::size_t rows) const {
  return path == Path::fused ? partition(rows, 1, groups).parts : std::min(gradient_copies, rows);
}

std::size_t Plan::member_stride() const {
  return round_up(std::max<std::size_t>(1, weight_count()), slot_slack);
}

std::size_t Plan::gradient_stride() const { return goal.members * member_stride(); }

std::size_t Plan::table_row_elements() const {
  return std::size_t{network.layer_index.back()} * (has_gradient() ? 4 : 1);
}

std::optional<std::size_t> layer_beyond_table(const FlatNetwork& network) {
  for (std::size_t index = 0; index < network.layers.size(); ++index) {
    if (has_window(network.layers[index].kind)) return index;
  }
  return std::nullopt;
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
  base.goal.loss = goal.purpose == Purpose::training ? resolve_loss(network, goal.loss) : Loss::automatic;
  base.network = seen_by_loss(network, base.goal.loss);
  base.device = device;
  base.tuning = tuning_for(device, network.precision, schedule.style);
  if (base.tuning.style == Style::gpu && schedule.group_size != 0)
    base.tuning.group_size = std::min(schedule.group_size, device.work_group_size);
  Plan plan = choose_path(base, schedule);
  cut_batch(plan, schedule);
  return plan;
}

}  // namespace flatnet
