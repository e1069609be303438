#include "opencl/generator.hpp"

#include "opencl/step_functions.hpp"

namespace flatnet::opencl {

Source network_library(const Plan& plan, Team team) {
  Source source(plan.type(), plan.tuning, team, "int");
  source.include("sparse_rows.cl");
  source.include("job.cl");
  return source;
}

NetworkSource generate(const Plan& plan) {
  StepFunctions functions(plan);
  std::vector<StepCall> calls = functions.calls();
  if (plan.path() == Path::fused) {
    append_fused_kernel(plan, functions);
  } else {
    append_layered_kernels(plan, functions, calls);
  }
  return {functions.source().text(), functions.packed_vectors(), calls};
}

}  // namespace flatnet::opencl
