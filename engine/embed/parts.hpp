// What the export as C (c_file.cpp) and the export as OpenCL C (opencl_file.cpp) have in common.
#pragma once

#include <string>

#include "codegen/code_text.hpp"
#include "core/fail.hpp"
#include "expr/parse.hpp"
#include "flatnet/network.hpp"
#include "schedule/plan.hpp"

namespace flatnet::embed {

/// Returns the body of a function that runs a plan on one row, or on a row in each lane. The body reads
/// `inputs` and `weights`, and writes `outputs`. With a plan for a Jacobian, it fills `jacobian` too.
codegen::CodeText row_code(const Plan& plan, codegen::Dialect dialect);

/// One of the two exported functions: `run` or `jacobian`.
struct Function {
  std::string_view name;
  std::string parameters;  ///< Its parameter list, without the weights.
  Plan plan;
  std::size_t values = 0;  ///< The elements of scratch that it needs for one row.

  [[nodiscard]] std::size_t bytes() const { return values * size_of(plan.type()); }
};

/// The names, the size macros and the two planned functions that an exported file is made of.
struct Parts {
  std::string capitals;
  std::string_view real;
  std::string sizes;
  Function run;
  Function jacobian;

  Parts(const Network& network, std::string_view name)
      : capitals(name), real(network.precision() == DType::f32 ? "float" : "double") {
    if (!expr::is_name(name) || name.size() > 64)
      fail("the name {} is not a C identifier of up to 64 letters", quote(name));
    for (char& letter : capitals) {
      if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
    }
    sizes = fmt::format("#define {0}_INPUTS {1}\n#define {0}_OUTPUTS {2}\n#define {0}_WEIGHTS {3}\n",
                        capitals, network.inputs(), network.outputs(), network.flat().weights.size());
    const auto planned = [&](std::string_view suffix, std::string parameters, Purpose purpose) {
      const DeviceInfo unlimited{.memory_bytes = none, .buffer_bytes = none};
      Function function{suffix, std::move(parameters),
                        make_plan(network.flat(), {task_for(purpose)}, unlimited,
                                  {.path = Path::fused, .tile_rows = 1, .lanes = Lanes::units})};
      for (const Slot& slot : function.plan.slots) function.values += slot.width;
      return function;
    };
    run = planned("run", fmt::format("const {0}* inputs, {0}* outputs", real), Purpose::outputs);
    jacobian = planned("jacobian", fmt::format("{}, {}* jacobian", run.parameters, real), Purpose::jacobian);
  }
};

}  // namespace flatnet::embed
