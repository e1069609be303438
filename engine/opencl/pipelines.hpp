#pragma once

#include <memory>
#include <string>

#include "opencl/runtime.hpp"

namespace flatnet::opencl {

std::unique_ptr<Pipeline> fused_pipeline(const Plan& plan, Backend& backend, Runtime& runtime);
std::unique_ptr<StepRunner> layered_steps(const Plan& plan, Backend& backend, Runtime& runtime);
std::unique_ptr<Pipeline> table_pipeline(const Plan& plan, Backend& backend, Runtime& runtime);
std::string table_source(const Plan& plan);

/// `JOB_PARAMETERS` of `job.cl`. The weights and the gradient start their buffers.
Arguments job_arguments(const Job& job, const Matrix& weights, const Matrix& packed);

}  // namespace flatnet::opencl
