// Generates a kernel for consecutive steps of a tile that has a row in each lane. row_code.hpp does the same
// for a single row.
#pragma once

#include <span>

#include "host/jit/module.hpp"
#include "schedule/plan.hpp"

namespace flatnet::host::jit {

/// The arguments of these kernels, which read the struct as an array.
struct TileArguments {
  Argument scratch;
  Argument weights;
  Argument past{};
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

/// Whether the step can be part of a kernel, where a slot is [width][inner]. A step that depends on the time
/// can only be part of a kernel that has its whole loop.
bool can_write_step(const Step& step, std::size_t inner);

/// Adds a kernel for these steps of a tile that has a row in each lane, and returns its entry point. Slot s
/// starts `first_units[s] * tile_lanes` elements into the scratch. The last of `first_units` is the spare
/// slot's. With `whole_loop`, the steps are all those of a loop, and the kernel runs all its iterations.
std::size_t add_lane_steps(Module& module, std::span<const Step> steps, bool whole_loop,
                           std::span<const std::size_t> first_units, std::size_t tile_lanes);

}  // namespace flatnet::host::jit
