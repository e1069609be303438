#pragma once

#include "expr/graph.hpp"
#include "flatnet/activation.hpp"

namespace flatnet::expr {

/// Its result from x, which is the program's input 0.
Program compile(const Activation& activation);

/// A formula in `names`, which are the program's inputs in order. It may leave some unread.
Program compile(const Activation& formula, std::span<const std::string> names);

/// For people: the text, with any parameters.
std::string describe(const Activation& activation);

}  // namespace flatnet::expr
