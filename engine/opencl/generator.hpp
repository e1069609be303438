#pragma once

#include <string>

#include <vector>
#include "opencl/source.hpp"
#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// How a step is called. Steps that differ only in where their weights are share a function.
struct StepCall {
  std::size_t step = none;  ///< The first that has this function.
  std::size_t first_weight = 0;
  std::size_t packed_offset = 0;
};

struct NetworkSource {
  std::string text;
  std::size_t packed_vectors = 0;  ///< The size of what the kernel `pack_weights` fills.
  std::vector<StepCall> calls;
};

/// A fused plan gives the kernel `fused`; a layered one gives `step_kernel(call.step)` for each step on the
/// device.
NetworkSource generate(const Plan& plan);
std::string step_kernel(std::size_t step);

/// The register tiles or vectors into which a step divides so many rows.
std::size_t work_items(const Plan& plan, const Step& step, std::size_t rows);

/// The start of any network's program: the types, and the steps that need no generated code.
Source network_library(const Plan& plan, Team team);

}  // namespace flatnet::opencl
