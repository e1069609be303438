// An activation function, given by name or as a formula.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "flatnet/export.h"

namespace flatnet {

/// A built-in's name (`"relu"`, `"leaky_relu(slope=0.2)"`) or a formula in `x` (`"x * sigmoid(1.7 * x)"`).
/// It is only text: the layer that takes it parses it, and throws if it is wrong.
struct FLATNET_API Activation {
  using Parameters = std::map<std::string, double, std::less<>>;

  std::string text = "linear";
  Parameters parameters;  ///< Values of the other names in the formula, or of the built-in's parameters.

  Activation() = default;
  Activation(const char* name_or_formula) : text(name_or_formula) {}
  Activation(std::string name_or_formula, Parameters values = {})
      : text(std::move(name_or_formula)), parameters(std::move(values)) {}

  static std::vector<std::string> built_in_names();
  bool operator==(const Activation&) const = default;
};

}  // namespace flatnet
