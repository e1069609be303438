// Generates one kernel that takes a single row through a whole plan.
#pragma once

#include "host/jit/tile_code.hpp"

namespace flatnet::host::jit {

/// The directions of a Jacobian that are computed at once. The widest register tile has this many rows.
inline constexpr std::size_t directions_together = 6;

/// A kernel, and then a step that has no generated code, such as a gather or a power. Either may be `none`.
struct RowPiece {
  std::size_t kernel = none;
  std::size_t step = none;
  std::vector<std::size_t> places{};  ///< Where the step's inputs and results lie in the scratch.
};

/// Returns the size of the scratch that `add_row`'s code needs, or 0 if the plan cannot have that code. It is
/// only for the outputs or the Jacobian of one network without convolutions.
std::size_t row_scratch_elements(const Plan& plan);
/// Adds the kernels that take one row through the whole plan, which is mostly a single piece. `packed` has
/// each step's packed weights, whose addresses are compiled in. Returns nothing if the code would be too
/// long.
std::vector<RowPiece> add_row(Module& module, const Plan& plan, std::span<const void* const> packed);

}  // namespace flatnet::host::jit
