#include "schedule/tuning.hpp"

#include <algorithm>
#include <limits>

#include "core/basics.hpp"
#include "core/fail.hpp"

namespace flatnet {
namespace {

bool is_gpu_like(const DeviceInfo& device) {
  return device.kind != DeviceKind::host && device.kind != DeviceKind::cpu;
}

}  // namespace

RegisterTile Tuning::register_tile(std::size_t rows, std::size_t columns) const {
  if (style == Style::gpu) return {accumulators, 1};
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

Tuning tuning_for(const DeviceInfo& device, DType type, Style style) {
  check_type(device, type);
  if (style == Style::automatic) style = is_gpu_like(device) ? Style::gpu : Style::cpu;
  if (style == Style::gpu && device.kind != DeviceKind::host) {
    return {Style::gpu, 4, 4, std::min<std::size_t>(128, device.work_group_size), 8 * device.compute_units};
  }
  const std::size_t vector_bytes = std::clamp<std::size_t>(device.vector_bytes, 16, 64);
  // Only AVX-512 is sure to have 32 vector registers.
  const std::size_t accumulators = vector_bytes == 64 ? 24 : 12;
  return {Style::cpu, vector_bytes / size_of(type), accumulators, 1, device.compute_units};
}

bool uses_clblast(const DeviceInfo& device, Products products, std::size_t side) {
  if (device.kind == DeviceKind::host) return false;
  if (products != Products::automatic) return products == Products::clblast;
  // CLBlast cannot split a long sum among groups, so a narrow product would leave most of a GPU idle.
  return device.kind == DeviceKind::gpu && side > 128;
}

}  // namespace flatnet
