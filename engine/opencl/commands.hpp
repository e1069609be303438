#pragma once

#include <CL/cl.h>

#include "opencl/runtime.hpp"

/// Commands on matrices, in the terms of OpenCL's and CLBlast's own calls. Each gives their status.
namespace flatnet::opencl {

/// It blocks if either side is on the host.
cl_int enqueue_copy(cl_command_queue queue, const Matrix& from, const Matrix& to);
cl_int enqueue_zero(cl_command_queue queue, const Matrix& matrix);

/// CLBlast's kernels index with an `int`, also in the padded copies of all three matrices in its scratch.
bool fits_clblast(const Gemm& gemm);
cl_int ask_clblast(cl_device_id device, DType type, ClblastParameters& parameters);
cl_int clblast_scratch_bytes(cl_command_queue queue, const Gemm& gemm, std::size_t& bytes);
cl_int enqueue_clblast_gemm(cl_command_queue queue, const Gemm& gemm, cl_mem scratch, cl_event& done);
/// CLBlast's programs keep their contexts alive.
void drop_clblast_programs();

}  // namespace flatnet::opencl
