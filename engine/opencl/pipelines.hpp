#pragma once

#include <memory>
#include <string>

#include "opencl/runtime.hpp"

namespace flatnet::opencl {

std::unique_ptr<Pipeline> fused_pipeline(const Plan& plan, Backend& backend, Runtime& runtime);
std::unique_ptr<StepRunner> layered_steps(const Plan& plan, Backend& backend, Runtime& runtime);
std::unique_ptr<Pipeline> interpreter_pipeline(const Plan& plan, Backend& backend, Runtime& runtime);
std::string interpreter_source(const Plan& plan);

/// `JOB_PARAMETERS` and `MEMBER_PARAMETERS` of `job.cl`.
Arguments job_arguments(const Job& job, const Matrix& weights, const Matrix& packed);
Arguments& add_members(Arguments& arguments, const Members& members);

}  // namespace flatnet::opencl
