#pragma once

#include "embed/code_text.hpp"
#include "schedule/plan.hpp"

namespace flatnet::embed {

/// The body of a function that takes a row, or a row in each lane, from `inputs` to `outputs` with `weights`.
/// A plan for a Jacobian fills `jacobian` too.
CodeText row_code(const Plan& plan, Dialect dialect);

}  // namespace flatnet::embed
