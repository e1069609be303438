// What the export as C (c_file.cpp) and the export as OpenCL C (opencl_file.cpp) have in common.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/code_text.hpp"
#include "flatnet/network.hpp"
#include "network/step_network.hpp"
#include "schedule/plan.hpp"

namespace flatnet::embed {

/// Returns the body of a function that runs a plan on one row, or on a row in each lane. The body reads
/// `inputs` and `weights`, and writes `outputs`. With a plan for a Jacobian, it fills `jacobian` too.
codegen::CodeText row_code(const Plan& plan, codegen::Dialect dialect);

/// An exported function that runs a plan.
struct Function {
  std::string_view name;
  std::string parameters;  ///< Its parameter list, without the weights.
  Plan plan;
  std::size_t values = 0;  ///< The elements of scratch that it needs for one row.

  [[nodiscard]] std::size_t bytes() const { return values * size_of(plan.type()); }
  [[nodiscard]] bool is_jacobian() const { return name == "jacobian"; }
};

/// What a causal network of sequences needs to run a step at a time.
struct Stepping {
  StepNetwork step;
  Function advance;  ///< It computes the network of one step.

  [[nodiscard]] std::size_t inputs() const { return step.network.inputs() - step.memory_width; }
  [[nodiscard]] std::size_t outputs() const { return step.network.outputs() - step.memory_width; }
  /// The elements of the array that holds the inputs of `advance`, and then its outputs.
  [[nodiscard]] std::size_t row_width() const { return step.memory_width + std::max(inputs(), outputs()); }
  /// The elements of scratch that a step needs in all.
  [[nodiscard]] std::size_t values() const { return advance.values + row_width(); }
  [[nodiscard]] std::size_t bytes() const { return values() * size_of(advance.plan.type()); }
};

/// The names, the size macros and the planned functions that an exported file is made of.
struct Parts {
  Parts(const Network& network, std::string_view given_name);

  std::string name;
  std::string capitals;
  std::string_view real;
  std::string sizes;
  /// `run` and `jacobian`. A network with a state and no window has neither, since they would forget.
  std::vector<Function> row_functions;
  std::optional<Stepping> stepping;
  std::string why_no_step;  ///< A comment, if the input is a sequence that cannot be streamed.
};

/// The text of a stream: its state's type with the size macros, and the bodies of `reset` and `step`. The
/// bodies use `state`, and that of `step` also `inputs`, `outputs`, and in OpenCL C `weights`.
struct StreamCode {
  std::string declarations;
  std::string reset;
  std::string step;
};
StreamCode stream_code(const Parts& parts, const Stepping& stepping, codegen::Dialect dialect);

}  // namespace flatnet::embed
