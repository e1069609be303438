// The numbers that shape generated kernels, such as vector widths and register tiles, as they follow from a
// device's properties.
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

  bool operator==(const RegisterTile&) const = default;
};

/// The vectors of rows in a whole tile that has a row in each lane. Fewer would not repay each visit to the
/// gradient.
inline constexpr std::size_t lane_tile_vectors = 4;

struct Tuning {
  Style style = Style::cpu;
  std::size_t lanes = 4;         ///< Elements in a vector.
  std::size_t accumulators = 4;  ///< Vectors that a work-item's register tile may hold.
  std::size_t group_size = 1;    ///< Work-items in a group.
  std::size_t groups = 1;        ///< Groups enough to keep the device busy.

  // Only the GPU style uses the rest.
  std::size_t units = 1;           ///< The device's cores, each of which runs whole groups.
  std::size_t local_elements = 0;  ///< The size of a group's local memory.
  std::size_t slab_depth = 0;      ///< This and `held_values` are as in `Schedule`.
  std::size_t held_values = 0;
  std::size_t fetched_values = 0;  ///< The elements of the next slabs that a work-item may hold.
  bool sub_groups = false;
  bool has_local_memory = true;  ///< It is on the chip, so that staging through it pays.
  /// A barrier may lie in a branch that the whole group skips. PoCL cannot compile many such branches.
  bool skips_barriers = true;

  /// Returns the groups of a CPU that are worth waking to touch so many values.
  [[nodiscard]] std::size_t cpu_groups(std::size_t values) const {
    return std::clamp<std::size_t>(values >> 15, 1, groups);
  }
  /// Returns the register tile of a CPU that wastes least on a product of this size. `rows` is 0 if it is not
  /// known.
  [[nodiscard]] RegisterTile register_tile(std::size_t rows, std::size_t columns) const;
};

/// Returns how many units' deltas a gradient transposes, in a tile that has a row in each lane. Its sums over
/// the rows need the units in the lanes. A last few units would not fill a vector, so they are not
/// transposed: each of their weights sums across the lanes instead.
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

/// Splits a product's rows into register tiles of nearly equal height, since a short tile has too few
/// independent sums to hide their latency. A tile is `vectors` wide, and has at most `accumulators` sums. For
/// a convolution the rows are the pixels of one image row, and `across` is its window along that row.
/// Otherwise `across` is null.
std::vector<TileRun> tile_runs(std::size_t rows, std::size_t accumulators, std::size_t vectors,
                               const Slide* across);

/// Throws if the device lacks the element type. So does `tuning_for`.
void check_type(const DeviceInfo& device, DType type);
/// Returns the style that a device's kernels get under this schedule. It is never `automatic`.
Style style_for(const DeviceInfo& device, const Schedule& schedule);
Tuning tuning_for(const DeviceInfo& device, DType type, const Schedule& schedule = {});

/// Returns the most work in one launch, which must end before a display's watchdog resets the GPU.
double launch_flops(const DeviceInfo& device);

}  // namespace flatnet
