// Turns an expression back into the text of a formula, and recognises the built-in activations.
#pragma once

#include <string>

#include "expr/graph.hpp"
#include "flatnet/activation.hpp"

namespace flatnet::expr {

/// Returns a formula that parses back to `root`, with `x` for the input. A shared subexpression is written
/// out each time.
std::string print(const Graph& graph, Id root);

/// Returns a program's first output as text for debugging, with these names for its inputs. A shared
/// subexpression is written once, as in `t2 = a - b; t2 * t2`, so the text cannot grow exponentially.
std::string print(const Program& program, const std::vector<std::string>& inputs);

/// Returns the built-in activation that `root` computes, or else its formula. With `float32`, two constants
/// match if they round to the same float.
Activation to_activation(const Graph& graph, Id root, bool float32);

}  // namespace flatnet::expr
