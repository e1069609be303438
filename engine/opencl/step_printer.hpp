// Prints the OpenCL C function of one step, whatever its kind.
#pragma once

#include <string>

#include "opencl/source.hpp"
#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// Appends the function `name`. Any formulas and constant arrays that it needs start with that name too.
void append_step(Source& source, const Plan& plan, const Step& step, const std::string& name);

/// Returns a list of the first entry of each of a lookup's parts, and then the end.
std::string part_starts(const ir::Lookup& lookup);

}  // namespace flatnet::opencl
