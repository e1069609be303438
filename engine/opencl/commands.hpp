// Copies, fills and products of matrices, as calls of OpenCL and CLBlast. A `cl_int` result is the call's
// status.
#pragma once

#include <CL/cl.h>

#include "opencl/runtime.hpp"

namespace flatnet::opencl {

/// It blocks if either side is on the host.
cl_int enqueue_copy(cl_command_queue queue, const Matrix& from, const Matrix& to);
cl_int enqueue_zero(cl_command_queue queue, const Matrix& matrix);

/// Whether CLBlast can index this product. Its kernels use an `int`, also for the scratch that holds padded
/// copies of all three matrices.
bool fits_clblast(const Gemm& gemm);
cl_int ask_clblast(cl_device_id device, DType type, ClblastParameters& parameters);
cl_int clblast_scratch_bytes(cl_command_queue queue, const Gemm& gemm, std::size_t& bytes);
cl_int enqueue_clblast_gemm(cl_command_queue queue, const Gemm& gemm, cl_mem scratch, cl_event& done);
/// Clears CLBlast's cache of programs, which would keep their contexts alive.
void drop_clblast_programs();

}  // namespace flatnet::opencl
