#pragma once

#include <string>
#include <string_view>

#include "expr/graph.hpp"
#include "flatnet/types.hpp"

/// What C and OpenCL C write alike.
namespace flatnet::expr {

/// A number in the element type, whatever the locale.
std::string literal(double value, DType type);
/// Of an arithmetic operator or a comparison.
std::string_view symbol(Op op);

}  // namespace flatnet::expr
