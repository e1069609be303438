// Generates kernels that run many steps in one call: consecutive steps of a tile that has a row in each lane,
// or a whole plan for a single row.
#pragma once

#include <span>

#include "host/jit/module.hpp"
#include "schedule/plan.hpp"

namespace flatnet::host::jit {

/// The arguments of these kernels, which read the struct as an array.
struct TileArguments {
  Argument scratch;
  Argument weights;
  // With a row in each lane.
  Argument scalars{};
  Argument gradient{};
  Argument rows{};
  Argument row_mask{};
  // For a single row.
  Argument inputs{};
  Argument outputs{};
  Argument derivatives{};
};

/// Returns the host's target, or nothing if the plan's offsets might not fit an instruction's 32 bits.
std::optional<Target> target_for(const Plan& plan);

/// Whether the step can be part of a kernel, where a slot is [width][inner].
bool can_write_step(const Step& step, std::size_t inner);

/// Adds a kernel for these steps of a tile that has a row in each lane, and returns its entry point. Slot s
/// starts `first_units[s] * tile_lanes` elements into the scratch. The last of `first_units` is the spare
/// slot's.
std::size_t add_lane_steps(Module& module, std::span<const Step> steps,
                           std::span<const std::size_t> first_units, std::size_t tile_lanes);

/// Returns the size of the scratch that `add_row`'s kernel needs, or 0 if the plan cannot have that kernel.
/// It is only for the outputs or the Jacobian of one network whose steps are dense products, maps and copies.
std::size_t row_scratch_elements(const Plan& plan);
/// Adds a kernel that takes one row through the whole plan. `packed` has each step's packed weights, whose
/// addresses are compiled in. Returns the entry point, or `none` if the code would be too long.
std::size_t add_row(Module& module, const Plan& plan, std::span<const void* const> packed);

}  // namespace flatnet::host::jit
