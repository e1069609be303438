// Prints a number as a literal that C and OpenCL C both accept.
#pragma once

#include <string>

#include "flatnet/types.hpp"

namespace flatnet::expr {

/// Returns the shortest literal that gives this value in the element type, whatever the locale.
std::string literal(double value, DType type);

}  // namespace flatnet::expr
