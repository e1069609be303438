// Turns a plan into the text of one OpenCL program: the library in cl/, a function for each distinct step,
// and the kernels that call those functions.
#pragma once

#include <string>
#include <vector>

#include "opencl/source.hpp"
#include "schedule/plan.hpp"

namespace flatnet::opencl {

/// How a step is called. Steps that differ only in where their weights are share a function, and launches of
/// such steps share a kernel.
struct StepCall {
  std::size_t function = none;  ///< The index of the first step that has the same function.
  std::size_t first_weight = 0;
  std::size_t packed_offset = 0;
  /// What the caller adds to the address of each slot, if anything. Copies that differ only in their offsets
  /// then share a function too.
  std::vector<std::size_t> slot_offsets{};
  std::string kernel{};  ///< The kernel of the layered launch that starts at this step, if one does.
};

struct NetworkSource {
  std::string text;
  std::size_t packed_vectors = 0;  ///< The size of the buffer that the kernel `pack_weights` fills.
  std::vector<StepCall> calls;
};

/// A fused plan gives one kernel, called `fused`. A layered plan's kernels are named in `calls`.
NetworkSource generate(const Plan& plan);
/// Returns the name of the kernel that adds up the chunks of a GPU's gradient kernel.
inline std::string merge_kernel(const std::string& kernel) { return kernel + "_merge"; }

/// Returns the start of any network's program: the types, and the steps that need no generated code.
Source network_library(const Plan& plan, Team team);

}  // namespace flatnet::opencl
