// The OpenCL C that generated code calls: the files in cl/, and the functions of math/functions-inl.hpp.
// Those functions replace the driver's own, which are slower and differ among drivers.
#pragma once

#include <string>

#include "expr/graph.hpp"
#include "flatnet/types.hpp"

namespace flatnet::codegen {

/// Returns the text of a file in cl/. cmake/embed.cmake generates this function.
std::string_view kernel_file(std::string_view file);

/// Whether OpenCL code computes this operation by calling one of flatnet's own functions.
constexpr bool has_function(expr::Op op) {
  return (arity(op) == 1 && traits(op).costly) || op == expr::Op::sign || op == expr::Op::atan2;
}

/// Returns the definition of that function, which is named after the operation, as in `exp_of`.
std::string function_text(expr::Op op, DType type);

}  // namespace flatnet::codegen
