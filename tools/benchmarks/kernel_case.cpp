// The case that runs a network's exported OpenCL C inside a kernel, as a user's own program would.
#include <fmt/format.h>

#include "cases.hpp"
#include "flatnet/opencl.hpp"

namespace flatnet::timer {

Case kernel_case(const Network& network, const Tensor& inputs, const Tensor& outputs, bool several) {
  const std::string source = to_opencl_c(network, "net") + fmt::format(R"(
#define ROWS {}
kernel void call(global const float* weights, global const float* from, global float* to) {{
  float x[ROWS * NET_INPUTS], y[ROWS * NET_OUTPUTS];
  for (int i = 0; i < ROWS * NET_INPUTS; ++i) x[i] = from[get_global_id(0) * ROWS * NET_INPUTS + i];
  {}(weights, x, y);
  for (int i = 0; i < ROWS * NET_OUTPUTS; ++i) to[get_global_id(0) * ROWS * NET_OUTPUTS + i] = y[i];
}})",
                                                                       several ? "NET_ROWS" : "1",
                                                                       several ? "net_run_rows" : "net_run");
  const Device& device = inputs.device();
  const char* text = source.c_str();
  const std::shared_ptr<_cl_program> program(
      clCreateProgramWithSource(opencl::context_of(device), 1, &text, nullptr, nullptr), clReleaseProgram);
  if (clBuildProgram(program.get(), 0, nullptr, "", nullptr, nullptr) != CL_SUCCESS)
    throw Error("the kernel did not build");
  const std::shared_ptr<_cl_kernel> kernel(clCreateKernel(program.get(), "call", nullptr), clReleaseKernel);
  const Tensor weights =
      Tensor::from(network.flat().weights, {1, network.flat().weights.size()}).to(DType::f32).to(device);
  return [=] {
    cl_uint index = 0;
    for (const Tensor& argument : {weights, inputs, outputs}) {
      cl_mem buffer = opencl::buffer_of(argument);
      clSetKernelArg(kernel.get(), index++, sizeof(cl_mem), static_cast<const void*>(&buffer));
    }
    const std::size_t work_items = inputs.rows() / (several ? 16 : 1);
    const std::size_t group = several ? 16 : 64;
    if (clEnqueueNDRangeKernel(opencl::queue_of(device), kernel.get(), 1, nullptr, &work_items, &group, 0,
                               nullptr, nullptr) != CL_SUCCESS)
      throw Error("the kernel did not start");
    return Tensor(outputs);
  };
}

}  // namespace flatnet::timer
