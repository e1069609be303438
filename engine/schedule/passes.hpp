#pragma once

#include "schedule/plan.hpp"

/// What `make_plan` does to a plan, in order.
namespace flatnet {

// fusion.cpp

/// Fills in the stages and the steps that the graph's effects need, with a slot for every value.
void fuse(Plan& plan, const ir::Graph& graph, const Schedule& schedule);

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
/// Lets values that are never live at once share a slot.
void share_slots(Plan& plan);

// tiles.cpp

/// Chooses the layout of the fused path's tile, and sizes it and the groups. False if not even one row fits.
bool fit_tile(Plan& plan, const Schedule& schedule);

// launches.cpp

/// The elements that one of the device's buffers can hold.
std::size_t buffer_elements(const Plan& plan);
/// The most work in one launch.
double launch_flops(const Plan& plan);
std::size_t affordable_gradient_copies(const Plan& plan);
void size_launches(Plan& plan, const Schedule& schedule);

}  // namespace flatnet
