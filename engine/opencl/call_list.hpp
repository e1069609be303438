// Prints a sequence of calls, with loops in place of repeats. A driver compiles a function again at every
// call, so this keeps a deep network's build short.
#pragma once

#include <string>
#include <vector>

#include "opencl/source.hpp"

namespace flatnet::opencl {

/// A statement with a `{}` for each of its numbers.
struct Call {
  std::string pattern;
  std::vector<std::size_t> numbers;
};

/// Returns statements that make the calls in order. Calls that differ only in their numbers become one case
/// in a loop. The numbers go to a constant array called `name`, which is appended to the source.
std::string call_list(Source& source, const std::string& name, const std::vector<Call>& calls,
                      const std::string& indent);
/// Like `call_list`, for calls that contain barriers, which some compilers cannot take in a branch. Only a
/// sequence of calls that repeats becomes a loop.
std::string periodic_calls(Source& source, const std::string& name, const std::vector<Call>& calls,
                           const std::string& indent);

}  // namespace flatnet::opencl
