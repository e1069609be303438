// A plan is everything that is decided about one network, goal and device before the device is touched: the
// steps, the scratch that they pass values through, and how the rows are split among launches and groups.
// A "group" is an OpenCL work-group, or a thread on the host. passes.hpp lists how a plan is made.
#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/flat_network.hpp"
#include "flatnet/schedule.hpp"
#include "schedule/goal.hpp"
#include "schedule/step.hpp"
#include "schedule/tuning.hpp"

namespace flatnet {

/// A scratch array of dense rows. Values that are never live at the same time may share a slot.
struct Slot {
  std::size_t width = 0;
  bool on_host = false;
  bool one_row = false;    ///< It holds a single row, because only one run of `by_row` steps uses it.
  std::size_t offset = 0;  ///< Where it starts in a tile of the fused path.
  bool spilled = false;    ///< It lies in a GPU group's scratch in global memory, and not in the tile.
};

/// The steps, forward and backward, of one layer. A whole stage runs either on the device or on the host.
struct Stage {
  std::size_t layer = none;
  std::string name;
  bool on_host = false;
  std::size_t bytes_per_row = 0;
};

/// The number of parts into which a fused launch splits each member's rows, and of groups that run the parts.
struct Partition {
  std::size_t parts = 1;
  std::size_t groups = 1;
};

/// On the fused path, one launch runs all the steps. Each group takes a tile of rows through them at a time.
struct FusedTile {
  std::size_t rows = 0;
  std::size_t elements = 0;  ///< The size of all the tile's slots together.
  std::size_t groups = 1;    ///< The most groups in a launch.
  /// A group that has a whole batch may also apply the optimiser's rule, and go on with the next batch.
  bool takes_steps = false;
};

/// The fused path on the host, or in OpenCL's CPU style. A group is one thread, with its tile in its cache.
struct CpuTile : FusedTile {
  bool rows_in_lanes = false;       ///< A slot is [unit][row], so a vector holds one unit of several rows.
  std::size_t parts_per_group = 1;  ///< The most parts for each group. A faster core then takes more of them.
  std::size_t group_rows = 1;       ///< The fewest rows that are worth waking a group for.
  /// On the host, a job of up to so many rows is one tile, and the threads share each of its steps. Each
  /// thread then reads only a part of the weights, which may fit its own cache.
  std::size_t shared_rows = 0;
  std::size_t slots_end = 0;  ///< With `rows_in_lanes`, one spare slot for transposing follows here.
};

/// The fused path in the GPU style. The work-items of a group share a tile in local memory.
struct GpuTile : FusedTile {
  /// A launch writes every weight's sum, so the gradient's copies need no clearing. Otherwise it adds to
  /// them.
  bool overwrites_gradient = false;
  std::size_t spill_elements = 0;  ///< The size of each group's scratch in global memory.
  /// The vectors of the gradient that each work-item keeps in registers between tiles.
  std::size_t gradient_registers = 0;
  /// The sums that have no registers stay in the scratch between tiles. Otherwise each tile stores them.
  bool keeps_in_scratch = false;
  bool listed = false;  ///< The kernel runs the steps from a list, and holds no sums in registers.
  std::size_t small_batch_rows = 0;  ///< A smaller batch gets few parts, since each costs a gradient copy.
  std::size_t one_group_rows = 0;    ///< A batch of up to so many rows is not split at all.
};

/// The layered path on the host, or in OpenCL's CPU style. Each step is a launch.
struct CpuLayers {};

/// The layered path in the GPU style. Narrow steps are chained into one launch.
struct GpuLayers {
  std::size_t chain_rows = 0;  ///< The rows that one group takes through a chain that has a product.
};

/// `Path::table`: the kernel in cl/interpreter.cl reads the network's arrays, and ignores the steps.
struct Interpreted {};

struct Plan {
  FlatNetwork network;  ///< Without its weights.
  Goal goal;
  DeviceInfo device;
  Tuning tuning;
  std::variant<CpuTile, GpuTile, CpuLayers, GpuLayers, Interpreted> layout;
  std::vector<Stage> stages;
  std::vector<Step> steps;
  std::vector<Slot> slots;
  std::vector<Range>
      sections;  ///< The steps of each loop, and those between. The repeated steps start a section.
  /// The weights that `ir::Lookup` reads. A batch touches few of them, so they have one gradient of their own
  /// and are left out of the gradient's copies. The other weights are called dense.
  std::vector<Range> lookups;
  std::vector<Scatter> scatters;
  std::size_t scatter_width = 0;  ///< The values that a row leaves for all the scatters.
  std::size_t target_width = 0;   ///< The values in a row of targets.
  std::size_t stored_width = 0;   ///< The values in the widest row that a step hands to the job.
  std::size_t directions = 1;     ///< How often the repeated steps of a Jacobian, which come last, are run.
  double flops_per_row = 0;
  std::size_t launch_rows = 0;      ///< The most rows in one launch.
  std::size_t gradient_copies = 0;  ///< Groups add to separate copies, so that no sum needs an atomic.
  std::string unfollowed;           ///< Names a field of the schedule that could not be followed, and why.
  bool tuned = false;               ///< The schedule is one that `flatnet tune` found.

  template <class Layout>
  [[nodiscard]] const Layout* as() const {
    return std::get_if<Layout>(&layout);
  }
  [[nodiscard]] Path path() const {
    return as<CpuTile>() || as<GpuTile>() ? Path::fused : as<Interpreted>() ? Path::table : Path::layered;
  }
  /// Only a plan of the fused path has a tile.
  [[nodiscard]] const FusedTile& tile() const {
    return as<CpuTile>() ? static_cast<const FusedTile&>(*as<CpuTile>()) : std::get<GpuTile>(layout);
  }
  /// The rows that a group takes through several steps at once, or 0 if no group does.
  [[nodiscard]] std::size_t tile_rows() const {
    return path() == Path::fused ? tile().rows : as<GpuLayers>() ? as<GpuLayers>()->chain_rows : 0;
  }
  [[nodiscard]] bool rows_in_lanes() const { return as<CpuTile>() && as<CpuTile>()->rows_in_lanes; }
  [[nodiscard]] bool overwrites_gradient() const {
    return as<GpuTile>() && as<GpuTile>()->overwrites_gradient;
  }
  [[nodiscard]] bool takes_steps() const { return path() == Path::fused && tile().takes_steps; }
  [[nodiscard]] DType type() const { return network.precision; }
  [[nodiscard]] bool is_for_host() const { return device.kind == DeviceKind::host; }
  [[nodiscard]] bool is_gpu_style() const { return tuning.style == Style::gpu; }
  [[nodiscard]] std::size_t weight_count() const { return network.weight_index.back() + goal.unknowns; }
  [[nodiscard]] std::size_t dense_weight_count() const;
  [[nodiscard]] std::vector<Range> trainable() const;
  [[nodiscard]] std::vector<Range> dense_trainable() const;
  /// Returns the index of a dense weight within a copy of the gradient.
  [[nodiscard]] std::size_t place_in_copy(std::size_t weight) const;
  [[nodiscard]] bool has_gradient() const {
    return goal.as<task::Training>() || goal.as<task::WeightGradient>();
  }
  /// Returns the end of the run of `by_row` steps that starts at `step`. Any other step is a run by itself.
  [[nodiscard]] std::size_t end_of_run(std::size_t step) const;
  /// Returns the end of the steps that share the layered launch which starts at `step`.
  [[nodiscard]] std::size_t end_of_launch(std::size_t step) const;
  [[nodiscard]] bool has_loops() const {
    return std::ranges::any_of(steps, [](const Step& step) { return step.place.loop.steps > 0; });
  }
  /// Whether it works on whole sequences, with so few weights that reading them again for each window costs
  /// little.
  [[nodiscard]] bool has_cached_sequences() const;
  /// Returns the most units or filters in a layer that has a product.
  [[nodiscard]] std::size_t widest_product() const;
  /// Returns the size of the weights that dense products read, apart from those of convolutions.
  [[nodiscard]] std::size_t dense_product_bytes() const;
  /// Whether the layered launch that starts at `step` holds a whole loop, and so runs all its iterations.
  [[nodiscard]] bool launch_has_loop(std::size_t step) const {
    return steps[step].place.chained && steps[step].place.loop.steps > 0 &&
           std::ranges::any_of(sections, [&](Range own) {
             return own.start == step && own.start + own.count == end_of_launch(step);
           });
  }
  /// Calls `run(first, end, time)` for each iteration of each section from the step `start` up to `end`.
  template <class Run>
  void for_each_iteration(std::size_t start, std::size_t end, const Run& run) const {
    for (const auto [first, count] : sections) {
      const Loop loop = steps[first].place.loop;
      for (std::size_t k = 0; first >= start && first < end && k < loop.iterations(); ++k)
        run(first, std::min(end, first + count), loop.time_of(k));
    }
  }
  /// Returns the first step that runs once for each direction, or the number of steps if none does.
  [[nodiscard]] std::size_t first_repeated() const;
  /// Splits a fused launch of so many rows and members among at most `most_groups` groups.
  [[nodiscard]] Partition partition(std::size_t rows, std::size_t members, std::size_t most_groups) const;
  /// Returns how many gradient copies a launch of so many rows adds to.
  [[nodiscard]] std::size_t copies_for(std::size_t rows) const;
  /// The elements from one member's weights to the next member's, and likewise within a gradient copy.
  [[nodiscard]] std::size_t member_stride() const;
  [[nodiscard]] std::size_t member_gradient_stride() const;
  /// The elements from one gradient copy to the next.
  [[nodiscard]] std::size_t gradient_stride() const;
  /// The elements of scratch that the interpreter needs for each row.
  [[nodiscard]] std::size_t interpreter_row_elements() const;
};

/// The elements that a slot has beyond its rows, since a product may read a whole vector at the last column.
inline constexpr std::size_t slot_slack = 16;

/// Throws if the device cannot run the network, or cannot take a path that the schedule forces.
FLATNET_INTERNAL Plan make_plan(const FlatNetwork& network, const Goal& goal, const DeviceInfo& device,
                                const Schedule& schedule);

/// Estimates the floating-point operations that a step spends on one row.
double step_flops(const Step& step);

/// Whether the interpreter has code for this kind of layer, or for every layer of a network.
bool is_interpreted(LayerKind kind);
bool can_interpret(const FlatNetwork& network);

/// Describe a plan for people: its schedule in one line, or the whole plan with its stages and launches.
FLATNET_INTERNAL std::string path_text(const Plan& plan);
std::string describe(const Plan& plan);
/// Prints the graph that `make_plan` starts from, before it drops unused nodes and fuses the others.
FLATNET_INTERNAL std::string describe_graph(const FlatNetwork& network, const Goal& goal,
                                            const Schedule& schedule = {});

}  // namespace flatnet
