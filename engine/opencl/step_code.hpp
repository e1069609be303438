#pragma once

#include <string>

#include "opencl/source.hpp"
#include "schedule/blocks.hpp"

/// Each step is a function of the job, the slots x0, x1... that it reads, and the slots y0, y1... that it
/// writes.
namespace flatnet::opencl {

/// With a row in each lane, a product's gradient also takes the tile's spare room.
bool takes_spare_room(const Plan& plan, const Step& step);
std::string slot_parameters(const Plan& plan, const Step& step);
std::string signature(const Plan& plan, const Step& step, const std::string& name);

/// Statements that put the results of a function from `Source::function` into the array `values`.
std::string call_into_values(const std::string& function, const expr::Program& program,
                             const std::vector<std::string>& arguments);

/// Formats of a slot's name and its padding, and for `store` then of a value.
struct CellAccess {
  std::string load;
  std::string store;
};

/// Prints a product's epilogue, and returns the macros that run it.
Macros epilogue_macros(Source& source, const Step& step, const std::string& name, const CellAccess& access);
/// The same for slots that are stored pixel by pixel, with the macro for the bias.
Macros pixel_epilogue_macros(Source& source, const Step& step, const std::string& name, ProductSize size);

void append_map(Source& source, const Plan& plan, const Step& step, const std::string& name);

}  // namespace flatnet::opencl
