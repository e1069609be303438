#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/flat_network.hpp"
#include "flatnet/schedule.hpp"
#include "schedule/goal.hpp"
#include "schedule/step.hpp"
#include "schedule/tuning.hpp"

namespace flatnet {

/// Scratch that holds one value after another, as dense rows.
struct Slot {
  std::size_t width = 0;
  bool on_host = false;
  bool one_row = false;    ///< Its values live only within a run of `by_row` steps.
  std::size_t offset = 0;  ///< Its place in a tile of the fused path.
  bool spilled = false;    ///< It lies in a GPU group's scratch in global memory, and not in its tile.
};

/// The steps, forward and backward, of one layer or of a fused part of two. The unit of placement.
struct Stage {
  std::size_t layer = none;
  std::string name;
  bool on_host = false;
  std::size_t bytes_per_row = 0;
};

/// The parts into which a fused launch cuts each member's rows, and the groups that share them.
struct Partition {
  std::size_t parts = 1;
  std::size_t groups = 1;
};

/// Everything that is decided before a device is touched.
struct Plan {
  FlatNetwork network;  ///< Without its weights.
  Goal goal;
  DeviceInfo device;
  Tuning tuning;
  Path path = Path::fused;
  std::vector<Stage> stages;
  std::vector<Step> steps;
  std::vector<Slot> slots;
  std::vector<Range> tables;  ///< Their gradient is kept apart, and the gradient's copies leave them out.
  std::vector<Scatter> scatters;
  std::size_t scatter_lines = 0;  ///< Of all their operands.
  std::size_t target_width = 0;
  std::size_t stored_width = 0;  ///< The most values in a row that it stores.
  std::size_t directions = 1;    ///< How often the repeated steps, which come last, are run.
  bool rows_in_lanes = false;    ///< A fused tile is stored unit by unit, not row by row.
  double flops_per_row = 0;
  std::size_t launch_rows = 0;
  std::size_t tile_rows = 0;
  std::size_t tile_elements = 0;
  std::size_t spare_offset = 0;     ///< With a row in each lane, of room for one more slot at the tile's end.
  std::size_t groups = 1;           ///< The most that share a fused launch.
  std::size_t parts_per_group = 1;  ///< The most.
  std::size_t group_rows = 1;       ///< The fewest rows that are worth a group.
  std::size_t gradient_copies = 0;
  bool on_one_device = false;  ///< No stage will go to the host, so any two may share a step.

  // These are the fused path's on a GPU.
  std::size_t spill_elements = 0;    ///< Of each group.
  std::size_t held_vectors = 0;      ///< Of the gradient, in each work-item's registers.
  std::size_t small_batch_rows = 0;  ///< Fewer are cut into parts that repay their gradient copies.
  std::size_t one_group_rows = 0;    ///< Up to so many are not cut at all.
  bool overwrites_gradient = false;  ///< It needs no zeros in the copies that hold no sums yet.
  bool takes_steps = false;          ///< A launch may apply the goal's rule, and go on with the next batch.

  std::string unfollowed;  ///< Says what of the schedule this network or this work does not allow.
  bool tuned = false;      ///< Its schedule is one that `flatnet tune` found.

  [[nodiscard]] DType type() const { return network.precision; }
  [[nodiscard]] bool is_for_host() const { return device.kind == DeviceKind::host; }
  [[nodiscard]] bool is_for_groups() const { return tuning.style == Style::gpu; }
  [[nodiscard]] std::size_t weight_count() const { return network.weight_index.back() + goal.unknowns; }
  /// Those that are in no table.
  [[nodiscard]] std::size_t dense_weight_count() const;
  [[nodiscard]] std::vector<Range> trainable() const;
  [[nodiscard]] std::vector<Range> dense_trainable() const;
  /// Where a copy of the gradient has a weight that is in no table.
  [[nodiscard]] std::size_t place_in_copy(std::size_t weight) const;
  [[nodiscard]] bool has_gradient() const {
    return goal.purpose == Purpose::training || goal.purpose == Purpose::weight_gradient;
  }
  /// The end of the run of `by_row` steps that starts here, or else the next step.
  [[nodiscard]] std::size_t end_of_run(std::size_t step) const;
  /// The end of the steps that share the layered launch which starts here.
  [[nodiscard]] std::size_t end_of_launch(std::size_t step) const;
  [[nodiscard]] std::size_t first_repeated() const;
  /// How a fused launch of so many rows and members is cut for at most so many groups.
  [[nodiscard]] Partition partition(std::size_t rows, std::size_t members, std::size_t most_groups) const;
  /// How many gradient copies a launch of so many rows adds to.
  [[nodiscard]] std::size_t copies_for(std::size_t rows) const;
  /// Elements from one member's weights to the next's, and likewise in a copy of the gradient.
  [[nodiscard]] std::size_t member_stride() const;
  [[nodiscard]] std::size_t member_gradient_stride() const;
  /// Elements from one gradient copy to the next.
  [[nodiscard]] std::size_t gradient_stride() const;
  /// Elements of scratch for each row of the table-driven path.
  [[nodiscard]] std::size_t table_row_elements() const;
};

/// Elements that a slot has beyond its rows, since a product may read a whole vector at the last column.
inline constexpr std::size_t slot_slack = 16;

Plan make_plan(const FlatNetwork& network, const Goal& goal, const DeviceInfo& device,
               const Schedule& schedule);

/// Of one row.
double step_flops(const Step& step);

/// Whether `cl/table.cl` has this kind of layer, or all of a network's.
bool is_in_table(LayerKind kind);
bool fits_table(const FlatNetwork& network);

/// For people: its schedule in a line, and all of it.
std::string path_text(const Plan& plan);
std::string describe(const Plan& plan);

}  // namespace flatnet
