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

/// Statements that make the calls in order, each followed by `after` if that is not empty. A driver compiles
/// a function again wherever it is called. So calls that differ only in their numbers become one case in a
/// loop over a table, which this appends to the source.
std::string call_list(Source& source, const std::string& table, const std::vector<Call>& calls,
                      const std::string& indent, const std::string& after = "");

}  // namespace flatnet::opencl
