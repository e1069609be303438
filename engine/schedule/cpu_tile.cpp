// Lays out the fused tile of a CPU: whether a vector holds neighbouring units or neighbouring rows, how many
// rows the tile has, and how many groups share a launch.
#include <algorithm>

#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

/// No kernel for a row in each lane computes a convolution, a pool or a product of two values. On OpenCL
/// those kernels also lack transposes, dropout and sums over pixels.
bool runs_with_rows_in_lanes(const Step& step, bool on_host) {
  if (step.slides() || step.as<ir::MatMul>()) return false;
  if (on_host) return true;
  const auto* const sums = step.as<ir::Accumulate>();
  return !step.as<ir::Transpose>() && !step.as<ir::Mask>() &&
         (sums == nullptr || sums->weights.count == step.in[0].width);
}

/// Returns the share of the products' work that would be padding, with units in the lanes.
double padded_share(const Plan& plan) {
  double useful = 0;
  double all = 1;
  for (const Step& step : plan.steps) {
    if (!step.is_forward_product()) continue;
    const Geometry& geometry = step.product()->contract.geometry;
    useful += static_cast<double>(geometry.channels * geometry.filters);
    all += static_cast<double>(geometry.channels * round_up(geometry.filters, plan.tuning.lanes));
  }
  return 1 - useful / all;
}

/// With a row in each lane, the inputs and a gradient's deltas must be transposed. That is repaid where the
/// other layout would pad its vectors, or where a batch is so short that packing the weights would cost more.
bool repays_transposing(const Plan& plan) {
  // A grid's arithmetic is on a few numbers for each level, which fill no vector by themselves.
  if (plan.goal.members > 1 ||
      std::ranges::count(plan.network.layers, LayerKind::hash_grid, &Layer::kind) > 0)
    return true;
  if (plan.has_gradient()) {
    // OpenCL's code for this layout is slow to read many weights, unless a tile has only a vector or two of
    // rows.
    if (!plan.is_for_host() && plan.dense_product_bytes() >= thresholds::shared_weight_bytes &&
        plan.goal.batch > 2 * plan.tuning.lanes)
      return padded_share(plan) >= thresholds::lane_padded_share;
    return plan.goal.batch < thresholds::short_batch_rows * plan.tuning.groups ||
           plan.dense_weight_count() <= thresholds::lane_training_weights ||
           padded_share(plan) >= thresholds::lane_padded_share;
  }
  // The host generates code for a long sum, such as a softmax's, only in the other layout.
  const auto has_long_sum = [](const Step& step) {
    return step.as<FusedMap>() && step.as<FusedMap>()->reduces() &&
           step.as<FusedMap>()->axis.length > thresholds::longest_plain_sum;
  };
  if (plan.is_for_host() && std::ranges::any_of(plan.steps, has_long_sum)) return false;
  const std::size_t inputs = plan.network.layer_counts.front();
  return inputs <= thresholds::lane_units || padded_share(plan) * plan.flops_per_row >=
                                                 thresholds::transposing_flops * static_cast<double>(inputs);
}

/// With a row in each lane no vector is padded and no weight is packed. But every weight is then read on its
/// own, which only pays while the weights and the tile stay in the nearer caches.
bool puts_rows_in_lanes(const Plan& plan, const Schedule& schedule) {
  const bool host = plan.is_for_host();
  const bool able = !plan.goal.sparse && std::ranges::all_of(plan.steps, [&](const Step& step) {
    return runs_with_rows_in_lanes(step, host);
  });
  if (!able || schedule.lanes != Lanes::automatic) return able && schedule.lanes == Lanes::rows;
  // OpenCL has only whole tiles, which members with a row or two each would leave nearly empty.
  if (schedule.tile_rows != 0 || (!host && plan.goal.members > 1)) return false;
  // A loop works on one step of its sequences at a time.
  std::size_t values = 0;
  for (const Shape shape : plan.network.layer_shapes) values += shape.step().size();
  if (values > thresholds::lane_network_values) return false;
  if (!plan.has_loops()) return repays_transposing(plan);
  // The host generates a whole loop over time only in this layout. But a wide loop has little overhead to
  // save, and a few rows would leave most of its lanes empty.
  const bool nearly_empty = plan.goal.batch != 0 && 2 * plan.goal.batch <= plan.tuning.lanes;
  const std::size_t widest = !host          ? thresholds::lane_units
                             : nearly_empty ? thresholds::lane_units_for_few_windows
                                            : thresholds::wide_lane_units;
  return plan.widest_product() <= widest && (!plan.has_gradient() || repays_transposing(plan));
}

void lay_out_tile(Plan& plan, CpuTile& tile, std::size_t rows) {
  tile.rows = rows;
  tile.elements = 0;
  for (Slot& slot : plan.slots) {
    slot.offset = tile.elements;
    tile.elements += round_up((slot.one_row ? 1 : rows) * slot.width, slot_slack) + slot_slack;
  }
  if (!tile.rows_in_lanes) return;
  tile.slots_end = tile.elements;
  tile.elements += rows * round_up(std::ranges::max(plan.slots, {}, &Slot::width).width, plan.tuning.lanes);
}

/// The host has code for shorter tiles too. OpenCL always computes a whole tile, so a short batch gets a
/// short one.
std::size_t lane_tile_rows(const Plan& plan) {
  const bool is_known = !plan.is_for_host() && plan.has_gradient() && plan.goal.batch != 0;
  const std::size_t vectors = is_known ? ceil_div(plan.goal.batch, plan.tuning.lanes) : lane_tile_vectors;
  return std::min(vectors, lane_tile_vectors) * plan.tuning.lanes;
}

std::size_t wanted_tile_rows(const Plan& plan, const Schedule& schedule) {
  if (schedule.tile_rows != 0) return std::min(schedule.tile_rows, thresholds::most_tile_rows);
  const bool many_weights =
      plan.dense_weight_count() * size_of(plan.type()) > thresholds::cached_weight_bytes;
  return plan.has_gradient() || many_weights ? thresholds::cpu_long_tile_rows : thresholds::cpu_tile_rows;
}

/// `capacity` is the elements that all the groups' tiles may take together.
void size_groups(Plan& plan, CpuTile& tile, const Schedule& schedule, std::size_t capacity) {
  set_groups(plan, tile, std::min(plan.tuning.groups, capacity / tile.elements));
  // Each part has its own copy of the gradient, which sums the same rows whichever core takes it.
  const bool small = !plan.has_gradient() ||
                     plan.gradient_stride() * size_of(plan.type()) <= thresholds::spare_part_gradient_bytes;
  if (small && tile.groups > 1 && plan.goal.members == 1 &&
      thresholds::parts_per_group * tile.groups * std::max(tile.elements, plan.gradient_stride()) <=
          capacity) {
    tile.parts_per_group = thresholds::parts_per_group;
    plan.gradient_copies *= tile.parts_per_group;
  }
  const double copy_flops = plan.has_gradient()
                                ? static_cast<double>(thresholds::copy_flops * size_of(plan.type()) *
                                                      plan.tuning.lanes * plan.dense_weight_count())
                                : 0;
  const bool saves_launches = !plan.is_for_host() && could_take_steps(plan);
  const double least_flops = saves_launches ? thresholds::cpu_launches_flops : thresholds::thread_flops;
  tile.group_rows = static_cast<std::size_t>(1 + std::max(least_flops, copy_flops) / plan.flops_per_row);
  if (schedule.tile_rows != 0) tile.group_rows = tile.rows;
  if (plan.is_for_host() && !plan.has_gradient() && plan.goal.members == 1 &&
      plan.dense_product_bytes() >= thresholds::shared_weight_bytes)
    tile.shared_rows = std::min(tile.rows, thresholds::shared_rows_per_thread * tile.groups);
  tile.takes_steps = saves_launches && plan.copies_for(plan.goal.batch) == 1;
}

}  // namespace

bool fit_cpu_tile(Plan& plan, const Schedule& schedule) {
  auto& tile = std::get<CpuTile>(plan.layout);
  const std::size_t capacity = buffer_elements(plan);
  const std::size_t comfortable = std::min(capacity, thresholds::cpu_tile_bytes / size_of(plan.type()));
  tile.rows_in_lanes = puts_rows_in_lanes(plan, schedule);
  if (tile.rows_in_lanes) {
    // A tile with a row in each lane has a fixed height, so it cannot shrink to fit.
    lay_out_tile(plan, tile, lane_tile_rows(plan));
    tile.rows_in_lanes = tile.elements <= std::min(capacity, thresholds::lane_tile_values);
  }
  if (!tile.rows_in_lanes) {
    lay_out_tile(plan, tile, wanted_tile_rows(plan, schedule));
    const bool stays_in_cache = plan.has_cached_sequences() && schedule.tile_rows == 0;
    const std::size_t most = stays_in_cache
                                 ? std::min(capacity, thresholds::sequence_tile_bytes / size_of(plan.type()))
                                 : comfortable;
    while (tile.rows > 1 && tile.elements > most) lay_out_tile(plan, tile, tile.rows / 2);
  }
  if (tile.elements > capacity) return false;
  size_groups(plan, tile, schedule, capacity);
  return true;
}

}  // namespace flatnet
