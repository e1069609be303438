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

/// Statements that make the calls in order. A driver compiles
/// a function again wherever it is called. So calls that differ only in their numbers become one case in a
/// loop over a table, which this appends to the source.
std::string call_list(Source& source, const std::string& table, const std::vector<Call>& calls,
                      const std::string& indent);
/// The same for calls that hold barriers, which some compilers cannot take as cases. Only a sequence of calls
/// that repeats becomes a loop.
std::string periodic_calls(Source& source, const std::string& table, const std::vector<Call>& calls,
                           const std::string& indent);

}  // namespace flatnet::opencl
