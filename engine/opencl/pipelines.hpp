// What the files that launch a network's kernels share: the interpreter's entry, and the kernels' arguments.
#pragma once

#include <memory>
#include <string>

#include "opencl/runtime.hpp"

namespace flatnet::opencl {

std::unique_ptr<Pipeline> interpreter_pipeline(const Plan& plan, Backend& backend, Runtime& runtime);
std::string interpreter_source(const Plan& plan);

/// These give the arguments for `JOB_PARAMETERS` and `MEMBER_PARAMETERS` in cl/job.cl.
Arguments job_arguments(const Job& job, const Matrix& weights, const Matrix& packed);
Arguments& add_members(Arguments& arguments, const Members& members);
/// Adds the arguments for `SPARSE_PARAMETERS` in cl/sparse_rows.cl. They are null for dense rows.
Arguments& add_sparse_rows(Arguments& arguments, const Matrix& rows);

}  // namespace flatnet::opencl
