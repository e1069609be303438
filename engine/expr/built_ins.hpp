#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "expr/graph.hpp"

namespace flatnet::expr {

struct BuiltIn {
  struct Parameter {
    std::string_view name;
    double value;
  };
  std::string_view name;
  std::string_view formula;
  std::vector<Parameter> parameters{};
};

std::span<const BuiltIn> built_ins();

/// Null if there is none of that name.
const BuiltIn* find_built_in(std::string_view name);
/// The same among all that a formula may call and that is itself a formula.
const BuiltIn* find_function(std::string_view name);

/// The logarithm to a base, for a file format that has only the natural one. It is exact at whole powers if
/// the reader's `pow` is.
Program logarithm_by_parts(double base);

}  // namespace flatnet::expr
