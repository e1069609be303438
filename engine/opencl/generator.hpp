#pragma once

#include <string>
#include <vector>

#include "opencl/source.hpp"
#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// How a step is called. Steps that differ only in where their weights are share a function, and launches of
/// such steps a kernel.
struct StepCall {
  std::size_t function = none;  ///< The first step that has this one.
  std::size_t first_weight = 0;
  std::size_t packed_offset = 0;
  std::string kernel{};  ///< Of the layered launch that starts here. `merge_kernel` follows a GPU's gradient.
};

struct NetworkSource {
  std::string text;
  std::size_t packed_vectors = 0;  ///< The size of what the kernel `pack_weights` fills.
  std::vector<StepCall> calls;
};

/// A fused plan gives the kernel `fused`.
NetworkSource generate(const Plan& plan);
inline std::string merge_kernel(const std::string& kernel) { return kernel + "_merge"; }

/// The start of any network's program: the types, and the steps that need no generated code.
Source network_library(const Plan& plan, Team team);

}  // namespace flatnet::opencl
