// Generates one kernel that takes a single row through a whole plan.
#pragma once

#include "host/jit/tile_code.hpp"

namespace flatnet::host::jit {

/// The directions of a Jacobian that are computed at once. The widest register tile has this many rows.
inline constexpr std::size_t directions_together = 6;

/// Returns the size of the scratch that `add_row`'s kernel needs, or 0 if the plan cannot have that kernel.
/// It is only for the outputs or the Jacobian of one network whose steps are dense products, maps and copies.
std::size_t row_scratch_elements(const Plan& plan);
/// Adds a kernel that takes one row through the whole plan. `packed` has each step's packed weights, whose
/// addresses are compiled in. Returns the entry point, or `none` if the code would be too long.
std::size_t add_row(Module& module, const Plan& plan, std::span<const void* const> packed);

}  // namespace flatnet::host::jit
