// Prints fused maps, and the parts that all steps' functions share. Each step is a function of the job, the
// slots x0, x1... that it reads, and the slots y0, y1... that it writes.
#pragma once

#include <string>

#include "opencl/source.hpp"
#include "schedule/blocks.hpp"

namespace flatnet::opencl {

/// Returns the head of a loop in which the variable `time` goes through the steps of a sequence.
std::string loop_head(const Loop& loop, std::string_view time);

/// Whether a step also takes the tile's spare slot, as a product's gradient does with a row in each lane.
bool takes_spare_slot(const Plan& plan, const Step& step);
std::string slot_parameters(const Plan& plan, const Step& step);
std::string signature(const Plan& plan, const Step& step, const std::string& name);

/// Returns statements that call a function from `Source::function`, and put its results in the array
/// `values`.
std::string call_into_values(const std::string& function, const expr::Program& program,
                             const std::vector<std::string>& arguments);

/// Format strings that load and store a vector of a slot. {0} is the slot's name, {1} its padding, and {2}
/// the value to store.
struct ElementAccess {
  std::string load;
  std::string store;
};

/// Prints a product's epilogue, and returns the macros that run it.
Macros epilogue_macros(Source& source, const Step& step, const std::string& name,
                       const ElementAccess& access);
/// Like `epilogue_macros`, for slots that are stored pixel by pixel. It adds `START`, which loads the bias.
Macros pixel_epilogue_macros(Source& source, const Step& step, const std::string& name, ProductSize size);

void append_map(Source& source, const Plan& plan, const Step& step, const std::string& name);

}  // namespace flatnet::opencl
