// The passes that `make_plan` runs on a plan, in about their order, and the file that holds each.
#pragma once

#include "schedule/plan.hpp"

namespace flatnet {

// fusion.cpp

/// Fills in the stages and the steps that the graph's effects need, with a slot for every value. With
/// `on_one_device` no stage will go to the host, so any two stages may share a step.
void fuse(Plan& plan, const ir::Graph& graph, const Schedule& schedule, bool on_one_device);

// placement.cpp

/// Estimates each stage's memory, and sends to the host those of which the device cannot hold or run one row.
void place_stages(Plan& plan, const Schedule& schedule);
/// Adds a transfer wherever a step reads what a step on the other side wrote.
void insert_transfers(Plan& plan);
/// Chooses how each product and gradient of the layered path is spread over the device.
void arrange_layered_steps(Plan& plan);

// slots.cpp

/// Makes neighbouring steps take one image at a time, so that the values between them stay in a cache.
void run_images_by_row(Plan& plan);
/// Returns for each value the last step that needs it, or `none` if it must stay to the end.
std::vector<std::size_t> last_uses(const Plan& plan);
/// Lets values that are never live at once share a slot.
void share_slots(Plan& plan);

// cpu_tile.cpp

/// Chooses the layout of a CPU's fused tile, and sizes it and the groups. False if not even one row fits.
bool fit_cpu_tile(Plan& plan, const Schedule& schedule);

// gpu_tile.cpp

/// The same for a GPU. It allocates the tile itself, so such a plan does not go through `share_slots`.
bool fit_gpu_tile(Plan& plan, const Schedule& schedule);

// spills.cpp

/// Moves the values that wait long for their next step out of a GPU's tile, and back before that step.
void insert_spills(Plan& plan);
/// Gives each of a GPU tile's gradient steps a place for its sums, in registers or after the spilled values.
void place_kept_sums(Plan& plan);

// group_launches.cpp

/// For a GPU's layered path: puts the gradient's steps last, and lets neighbouring steps share a launch.
void join_launches(Plan& plan);

// launch_limits.cpp

/// The elements that one of the device's buffers can hold.
std::size_t buffer_elements(const Plan& plan);
/// The most work in one launch.
double launch_flops(const Plan& plan);
std::size_t affordable_gradient_copies(const Plan& plan);
/// Gives a fused launch so many groups, or as many of those as can each have a copy of the gradient.
void set_groups(Plan& plan, FusedTile& tile, std::size_t groups);
/// Whether nothing has to come between a batch's gradient and its update, so that one kernel could do both.
bool could_take_steps(const Plan& plan);
/// Sets the most rows in a launch. Throws if the device cannot hold even one row.
void size_launches(Plan& plan, const Schedule& schedule);

}  // namespace flatnet
