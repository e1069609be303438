#pragma once

#include <map>
#include <string>
#include <vector>

#include "opencl/call_list.hpp"
#include "opencl/generator.hpp"
#include "opencl/library_calls.hpp"

namespace flatnet::opencl {

/// A program as far as a named function for each kind of step. The kernels that call them come after.
class StepFunctions {
 public:
  explicit StepFunctions(const Plan& plan);

  Source& source() { return source_; }
  [[nodiscard]] const std::vector<StepCall>& calls() const { return calls_; }
  [[nodiscard]] std::size_t packed_vectors() const { return packed_vectors_; }
  /// Of the function that this step calls.
  [[nodiscard]] std::string name_for(std::size_t step) const { return name_of(calls_[step].function); }

 private:
  [[nodiscard]] std::string name_of(std::size_t index) const;
  StepCall add_step(std::size_t index);
  void print(Source& source, const Step& step, const std::string& name) const;
  void add_packing_kernel();

  const Plan& plan_;
  LibraryCalls library_{plan_};
  Source source_;
  std::map<std::string, std::size_t> functions_;  ///< By their text.
  std::vector<StepCall> calls_;
  std::vector<Call> pack_calls_;
  std::size_t packed_vectors_ = 0;
};

}  // namespace flatnet::opencl
