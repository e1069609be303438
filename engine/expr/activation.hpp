// Compiles the text of an activation, or of a formula layer, into a program.
#pragma once

#include "expr/graph.hpp"
#include "flatnet/activation.hpp"

namespace flatnet::expr {

/// Returns the activation as a program whose input 0 is x. Throws if its text or a parameter is wrong.
Program compile(const Activation& activation);

/// Compiles a formula whose variables are `names`. They are the program's inputs, in order, although the
/// program need not read them all.
Program compile(const Activation& formula, std::span<const std::string> names);

/// Returns the text with any parameters, for messages and summaries.
std::string describe(const Activation& activation);

}  // namespace flatnet::expr
