#include "schedule/tuning.hpp"

#include <limits>

#include <bit>
#include "core/basics.hpp"
#include "core/fail.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

bool is_gpu_like(const DeviceInfo& device) {
  return device.kind != DeviceKind::host && device.kind != DeviceKind::cpu;
}

/// How a work-item spends its registers. The fields are as in `Tuning`.
struct RegisterBudget {
  std::size_t accumulators;
  std::size_t fetched_values;
  std::size_t held_values;
};

/// With these, the vendors' compilers spill nothing. `values` is how many elements the registers hold.
RegisterBudget budget_for(std::size_t values) {
  if (values >= 128) return {.accumulators = 16, .fetched_values = 24, .held_values = 32};
  if (values >= 96) return {.accumulators = 8, .fetched_values = 16, .held_values = 1};
  return {.accumulators = 4, .fetched_values = 8, .held_values = 1};
}

Tuning gpu_tuning(const DeviceInfo& device, DType type, const Schedule& schedule) {
  const auto chosen = [](std::size_t given, std::size_t otherwise) { return given != 0 ? given : otherwise; };
  constexpr std::size_t gpu_lanes = 4;
  // Two groups should share a core, so that one computes while the other waits.
  const std::size_t local_elements =
      std::min(device.local_bytes, chosen(std::min(device.core_local_bytes / 2, thresholds::gpu_local_bytes),
                                          thresholds::gpu_local_bytes)) /
      size_of(type);
  // Each work-item passes a vector through local memory when a group adds up its sums.
  const std::size_t items = std::min({chosen(schedule.group_size, thresholds::gpu_group_size),
                                      device.work_group_size, local_elements / (2 * gpu_lanes)});
  const RegisterBudget budget = budget_for(device.item_registers * sizeof(float) / size_of(type));
  const std::size_t cores = ceil_div(device.compute_units, std::max<std::size_t>(1, device.units_per_core));
  return {.style = Style::gpu,
          .lanes = gpu_lanes,
          .accumulators = budget.accumulators,
          .group_size = std::bit_floor(std::max<std::size_t>(1, items)),
          .groups = 8 * cores,
          .units = cores,
          .local_elements = local_elements,
          .slab_depth =
              std::clamp(chosen(schedule.slab_depth, thresholds::slab_depth), gpu_lanes, std::size_t{256}),
          .held_values = chosen(schedule.held_values, budget.held_values),
          .fetched_values = budget.fetched_values,
          .sub_groups = device.sub_groups,
          .has_local_memory = device.core_local_bytes > 0,
          .skips_barriers = !device.driver.starts_with("Portable Computing Language")};
}

}  // namespace

RegisterTile Tuning::register_tile(std::size_t rows, std::size_t columns) const {
  // Two multiply-add pipes with a latency of four need eight independent sums.
  constexpr std::size_t in_flight = 8;
  constexpr std::size_t typical_rows = 48;
  const std::size_t height = rows != 0 ? rows : typical_rows;
  RegisterTile best;
  double lowest = std::numeric_limits<double>::infinity();
  for (std::size_t vectors = 1; vectors <= accumulators / 6; ++vectors) {
    for (std::size_t tile_rows = 1; tile_rows <= std::min<std::size_t>(8, accumulators / vectors);
         ++tile_rows) {
      const std::size_t tiles = ceil_div(height, tile_rows) * ceil_div(columns, vectors * lanes);
      const double loads = 0.25 * static_cast<double>(tile_rows + vectors);
      const double cost = static_cast<double>(tiles) *
                          (static_cast<double>(std::max(tile_rows * vectors, in_flight)) + loads);
      if (cost < lowest) {
        lowest = cost;
        best = {tile_rows, vectors};
      }
    }
  }
  return best;
}

std::vector<TileRun> tile_runs(std::size_t rows, std::size_t accumulators, std::size_t vectors,
                               const Slide* across) {
  const auto is_inside = [&](std::size_t row) {
    return across == nullptr || across->taps_on_input(row).count == across->taps;
  };
  const std::size_t tiles = ceil_div(rows, std::clamp<std::size_t>(accumulators / vectors, 1, 16));
  std::vector<TileRun> runs;
  for (std::size_t tile = 0, row = 0; tile < tiles; ++tile) {
    const std::size_t height = rows / tiles + (tile < rows % tiles ? 1 : 0);
    const bool inside = is_inside(row) && is_inside(row + height - 1);
    if (runs.empty() || !inside || !runs.back().inside || runs.back().rows != height)
      runs.push_back({row, height, 0, inside});
    ++runs.back().tiles;
    row += height;
  }
  return runs;
}

void check_type(const DeviceInfo& device, DType type) {
  if (type == DType::f64 && !device.float64) fail("{} ({}) has no float64", device.id, device.name);
}

Style style_for(const DeviceInfo& device, const Schedule& schedule) {
  if (device.kind == DeviceKind::host) return Style::cpu;
  if (schedule.style != Style::automatic) return schedule.style;
  return is_gpu_like(device) ? Style::gpu : Style::cpu;
}

Tuning tuning_for(const DeviceInfo& device, DType type, const Schedule& schedule) {
  check_type(device, type);
  if (style_for(device, schedule) == Style::gpu) return gpu_tuning(device, type, schedule);
  const std::size_t vector_bytes = std::clamp<std::size_t>(device.vector_bytes, 16, 64);
  // Only AVX-512 is sure to have 32 vector registers.
  const std::size_t accumulators = vector_bytes == 64 ? 24 : 12;
  return {Style::cpu, vector_bytes / size_of(type), accumulators, 1, device.compute_units};
}

double launch_flops(const DeviceInfo& device) {
  constexpr double unlimited = 1e18;
  return is_gpu_like(device) ? thresholds::launch_flops * static_cast<double>(device.compute_units)
                             : unlimited;
}

}  // namespace flatnet
