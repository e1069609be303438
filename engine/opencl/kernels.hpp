#pragma once

#include "opencl/step_functions.hpp"

/// The kernels that call a plan's step functions.
namespace flatnet::opencl {

void append_fused_kernel(const Plan& plan, StepFunctions& functions);
/// Names each launch's kernel in `calls`.
void append_layered_kernels(const Plan& plan, StepFunctions& functions, std::vector<StepCall>& calls);

}  // namespace flatnet::opencl
