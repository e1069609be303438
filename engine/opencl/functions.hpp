#pragma once

#include <string>

#include "expr/graph.hpp"
#include "flatnet/types.hpp"

/// The functions of `math/functions-inl.hpp` as OpenCL C. A driver's own are slower, and differ among
/// drivers.
namespace flatnet::opencl {

constexpr bool has_function(expr::Op op) {
  return arity(op) == 1 && (traits(op).costly || op == expr::Op::sign);
}

std::string function_name(expr::Op op);
std::string function_text(expr::Op op, DType type);

}  // namespace flatnet::opencl
