#pragma once

#include "opencl/source.hpp"
#include "plan/plan.hpp"

namespace flatnet::opencl {

/// Appends the function of a step other than a map, for a tile that has a row in each lane. A gradient takes
/// the tile's spare room as z.
void append_lane_step(Source& source, const Plan& plan, const Step& step, const std::string& name);

}  // namespace flatnet::opencl
