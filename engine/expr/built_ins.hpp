// The built-in activations and functions that are defined as formulas.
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

/// Returns the built-in activation of that name, or null.
const BuiltIn* find_built_in(std::string_view name);
/// Like `find_built_in`, but it also finds the functions that are no activations, such as `tan`.
const BuiltIn* find_function(std::string_view name);

/// Returns a program for the logarithm to a base, for a file format that has only the natural logarithm. It
/// is exact at whole powers of the base if the reader's `pow` is.
Program logarithm_by_parts(double base);

}  // namespace flatnet::expr
