#pragma once

#include "plan/plan.hpp"

namespace flatnet {

/// Fills in the plan's stages and steps, forward then backward, with a slot for every value.
void lower(Plan& plan, const Schedule& schedule);

/// Drops the steps, and the second results, that nothing uses.
void remove_dead_steps(Plan& plan);

/// Has a dense product apply the formula that follows it, if nothing else reads its sums.
void merge_maps_into_products(Plan& plan);

/// Adds a transfer wherever a step reads what a step on the other side wrote.
void insert_transfers(Plan& plan);

/// Has one image at a time pass through neighbouring steps, so that what they hand on stays in a cache.
void run_images_by_row(Plan& plan);

/// Lets values that are never live at once share a slot.
void share_slots(Plan& plan);

}  // namespace flatnet
