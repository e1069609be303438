#pragma once

#include <span>

#include "host/jit/module.hpp"
#include "schedule/plan.hpp"

/// Kernels that take a tile through many steps in one call.
namespace flatnet::host::jit {

/// The table of a call.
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

/// The host's, unless the plan's offsets are too large for generated code.
std::optional<Target> target_for(const Plan& plan);

/// Whether the step can be part of a kernel, where a slot is [width][inner].
bool can_write_step(const Step& step, std::size_t inner);

/// Some steps of a tile that has a row in each lane. Each slot starts at its unit in `first_units`, whose
/// last entry is for the spare room.
std::size_t add_lane_steps(Module& module, std::span<const Step> steps,
                           std::span<const std::size_t> first_units, std::size_t tile_lanes);

/// The scratch of a kernel that takes one row through the whole plan. It is 0 if the plan can have none: only
/// the outputs and the Jacobian of one network of dense and cell-wise steps do.
std::size_t row_scratch_elements(const Plan& plan);
/// Adds that kernel, for each product's weights as `packed` has them. It gives `none` if the code would be
/// too long.
std::size_t add_row(Module& module, const Plan& plan, std::span<const void* const> packed);

}  // namespace flatnet::host::jit
