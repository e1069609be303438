// The two halves of a generated program: a function for each distinct step, and then the kernels that call
// them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "opencl/call_list.hpp"
#include "opencl/generator.hpp"

namespace flatnet::opencl {

/// Prints a program up to and including its step functions, with the kernel that packs a CPU's weights.
class StepFunctions {
 public:
  explicit StepFunctions(const Plan& plan);

  Source& source() { return source_; }
  [[nodiscard]] const std::vector<StepCall>& calls() const { return calls_; }
  [[nodiscard]] std::size_t packed_vectors() const { return packed_vectors_; }
  /// Returns the name of the function that this step calls.
  [[nodiscard]] std::string name_for(std::size_t step) const { return name_of(calls_[step].function); }

 private:
  [[nodiscard]] std::string name_of(std::size_t index) const;
  StepCall add_step(std::size_t index);
  void add_packing_kernel();

  const Plan& plan_;
  Source source_;
  std::map<std::string, std::size_t> functions_;  ///< The first step that has each function's text.
  std::vector<StepCall> calls_;
  std::vector<Call> pack_calls_;
  std::size_t packed_vectors_ = 0;
};

void append_fused_kernel(const Plan& plan, StepFunctions& functions);
/// It also names each launch's kernel in `calls`.
void append_layered_kernels(const Plan& plan, StepFunctions& functions, std::vector<StepCall>& calls);

}  // namespace flatnet::opencl
