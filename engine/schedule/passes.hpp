#pragma once

#include "schedule/plan.hpp"

/// What `make_plan` does to a plan, in order.
namespace flatnet {

// fusion.cpp

/// Fills in the stages and the steps that the graph's effects need, with a slot for every value.
void fuse(Plan& plan, const ir::Graph& graph, const Schedule& schedule, bool on_one_device);

// placement.cpp

/// Estimates each stage's memory, and sends to the host those of which the device cannot hold or run one row.
void place_stages(Plan& plan, const Schedule& schedule);
/// Adds a transfer wherever a step reads what a step on the other side wrote.
void insert_transfers(Plan& plan);
/// For the layered path: how each product and gradient is spread over the device.
void arrange_layered_steps(Plan& plan);

// slots.cpp

/// Has one image at a time pass through neighbouring steps, so that what they hand on stays in a cache.
void run_images_by_row(Plan& plan);
/// For each value: the last step that needs it, or `none` if it must stay to the end.
std::vector<std::size_t> last_uses(const Plan& plan);
/// Lets values that are never live at once share a slot.
void share_slots(Plan& plan);

// tiles.cpp

/// Chooses the layout of a CPU's fused tile, and sizes it and the groups. False if not even one row fits.
bool fit_tile(Plan& plan, const Schedule& schedule);

// group_tiles.cpp

/// The same for a GPU. It gives every value its own place in the tile, so it takes the place of
/// `share_slots`.
bool fit_group_tile(Plan& plan, const Schedule& schedule);

// spills.cpp

/// Moves the values that wait long for their next step out of a GPU's tile, and back before that step.
void insert_spills(Plan& plan);

// group_launches.cpp

/// For a GPU's layered path: puts the gradient's steps last, and lets neighbouring steps share a launch.
void join_launches(Plan& plan);

// launches.cpp

/// The elements that one of the device's buffers can hold.
std::size_t buffer_elements(const Plan& plan);
/// The most work in one launch.
double launch_flops(const Plan& plan);
std::size_t affordable_gradient_copies(const Plan& plan);
/// Gives a fused launch so many groups, or as many of those as can each have a copy of the gradient.
void set_groups(Plan& plan, FusedTile& tile, std::size_t groups);
void size_launches(Plan& plan, const Schedule& schedule);

}  // namespace flatnet
