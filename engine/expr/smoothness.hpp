// Finds the jumps and kinks of a formula, where a derivative that is taken piece by piece would mislead.
#pragma once

#include <vector>

#include "expr/graph.hpp"

namespace flatnet::expr {

/// A place where a formula passes from one piece to another, and it or one of its derivatives jumps.
struct Break {
  Id node = 0;                      ///< The operation that switches, such as an `abs` or a comparison.
  std::vector<std::size_t> inputs;  ///< The inputs that decide which piece applies.
  /// The lowest derivative that jumps: 0 for floor, 1 for ReLU, 2 for ELU. Derivatives up to this order are
  /// right when taken piece by piece. A higher one would miss the infinite spike at the jump.
  std::size_t order = 0;
};

/// False if the program's operations alone show that it is continuous.
bool may_jump(const Program& program);

/// Returns the breaks of a program's first output that a derivative of this order cannot pass. Pieces that
/// join smoothly make no break, as in relu(x)^3 up to the third order.
/// Nor does the edge of a domain, as in `x > 0 ? log(x) : 0`.
std::vector<Break> breaks_below(const Program& program, std::size_t order);

}  // namespace flatnet::expr
