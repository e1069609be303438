#pragma once

#include <string>

#include "flatnet/types.hpp"

/// What C and OpenCL C write alike.
namespace flatnet::expr {

/// A number in the element type, whatever the locale.
std::string literal(double value, DType type);

}  // namespace flatnet::expr
