#pragma once

#include <string>

#include "expr/graph.hpp"
#include "flatnet/activation.hpp"

namespace flatnet::expr {

/// A formula that parses back to `root`, with `x` for the input. A shared subexpression is written each time.
std::string print(const Graph& graph, Id root);

/// Returns a program's first output as text for debugging, with these names for its inputs. A shared
/// subexpression is written once, as in `t2 = a - b; t2 * t2`, so the text cannot grow exponentially.
std::string print(const Program& program, const std::vector<std::string>& inputs);

/// The built-in that `root` is, or else its formula. In float32, constants match if they round alike.
Activation to_activation(const Graph& graph, Id root, bool float32);

}  // namespace flatnet::expr
