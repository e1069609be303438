#pragma once

#include "opencl/source.hpp"
#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// Appends the function of a product, for a tile that has a row in each lane.
void append_lane_product(Source& source, const Plan& plan, const Step& step, const std::string& name);

}  // namespace flatnet::opencl
