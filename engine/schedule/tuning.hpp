#pragma once

#include <cstddef>

#include <algorithm>
#include <vector>
#include "flatnet/device.hpp"
#include "flatnet/schedule.hpp"
#include "flatnet/types.hpp"
#include "ir/geometry.hpp"

namespace flatnet {

/// The accumulators that a work-item of a generated matrix product holds: rows x vectors.
struct RegisterTile {
  std::size_t rows = 1;
  std::size_t vectors = 1;
};

/// The vectors of rows in a whole tile that has a row in each lane. Fewer would not repay each visit to the
/// gradient.
inline constexpr std::size_t lane_tile_vectors = 4;

/// The numbers that shape generated kernels, chosen from a device's properties.
struct Tuning {
  Style style = Style::cpu;
  std::size_t lanes = 4;         ///< Elements in a vector.
  std::size_t accumulators = 4;  ///< Vectors that a work-item's register tile may hold.
  std::size_t group_size = 1;    ///< Work-items in a group.
  std::size_t groups = 1;        ///< Groups enough to keep the device busy.

  // The rest are the GPU style's.
  std::size_t units = 1;           ///< The device's compute units.
  std::size_t local_elements = 0;  ///< What a group may have in local memory.
  std::size_t slab_depth = 0;      ///< As in `Schedule`, like the next.
  std::size_t held_values = 0;
  bool sub_groups = false;

  /// The groups of a CPU that are worth waking to touch so many values.
  [[nodiscard]] std::size_t cpu_groups(std::size_t values) const {
    return std::clamp<std::size_t>(values >> 15, 1, groups);
  }
  /// The rows of a fused tile that has a row in each lane.
  [[nodiscard]] std::size_t lane_tile_rows() const { return lane_tile_vectors * lanes; }
  /// The tile of a CPU that wastes least on a product of this size. `rows` is 0 if it is not known.
  [[nodiscard]] RegisterTile register_tile(std::size_t rows, std::size_t columns) const;
};

/// With a row in each lane, a gradient transposes the deltas of so many units, since its sums over the rows
/// need the units in the lanes. A last few units would not fill a vector, so each of their weights sums its
/// own lanes.
constexpr std::size_t transposed_units(std::size_t units, std::size_t lanes) {
  return units % lanes <= lanes / 4 ? units / lanes * lanes : units;
}

/// Some neighbouring register tiles of one height.
struct TileRun {
  std::size_t first_row;
  std::size_t rows;
  std::size_t tiles;
  bool inside;  ///< No tap lands on the padding. Otherwise the run is a single tile.
};

/// Cuts a product's rows into tiles that are as even as can be, since a low one has too few sums in flight.
/// A tile is so many vectors wide, and holds at most `accumulators` of them.
/// The rows of a convolution are a line of its pixels, and `across` may be null for any others.
std::vector<TileRun> tile_runs(std::size_t rows, std::size_t accumulators, std::size_t vectors,
                               const Slide* across);

/// Throws if the device lacks the element type. So does `tuning_for`.
void check_type(const DeviceInfo& device, DType type);
/// The style that a device's kernels get under this schedule. It is never `automatic`.
Style style_for(const DeviceInfo& device, const Schedule& schedule);
Tuning tuning_for(const DeviceInfo& device, DType type, const Schedule& schedule = {});

/// The most work in one launch, for the sake of a display's watchdog.
double launch_flops(const DeviceInfo& device);

}  // namespace flatnet
