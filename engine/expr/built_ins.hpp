#pragma once

#include <span>
#include <string_view>
#include <vector>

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

}  // namespace flatnet::expr
