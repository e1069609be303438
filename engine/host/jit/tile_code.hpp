#pragma once

#include <span>

#include "host/jit/module.hpp"
#include "schedule/plan.hpp"

/// Kernels that take a tile through many steps in one call.
namespace flatnet::host::jit {

/// The table of a call. Only a single row's kernel reads the last three.
struct TileArguments {
  Argument scratch;
  Argument weights;
  Argument scalars;
  Argument inputs{};
  Argument outputs{};
  Argument derivatives{};
};

/// Whether a plan's offsets are small enough for generated code.
bool is_within_reach(const Plan& plan);

/// Whether the step can be part of a kernel, where a slot is [width][inner].
bool can_write_step(const Step& step, std::size_t inner);

/// Some steps of a tile that has a row in each lane. Each slot starts at its unit in `first_units`.
std::size_t add_lane_steps(Module& module, std::span<const Step> steps,
                           std::span<const std::size_t> first_units, std::size_t tile_lanes);

/// A whole plan for one row, with each product's weights as `packed` has them. It gives `none` if the plan
/// has other steps than dense ones, or if its code would be too long.
std::size_t add_row(Module& module, const Plan& plan, std::span<const void* const> packed);
std::size_t row_scratch_elements(const Plan& plan);

}  // namespace flatnet::host::jit
