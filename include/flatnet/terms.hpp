// Losses that are written as residual formulas over points, as for physics-informed networks.
#pragma once

#include <string>
#include <vector>

#include "flatnet/tensor.hpp"

namespace flatnet {

/// Rows with named columns: the network's inputs, in any order, and any others. Without names they are just
/// the inputs.
struct Points {
  Tensor values;
  std::vector<std::string> names{};
};

/// A part of a loss: `weight` times the mean square, over the points, of each residual.
///
/// A residual is a formula in the names of the network's inputs and outputs, the points' other columns, and
/// the unknowns. `d(u, x, y)` in it is a derivative by those inputs, up to the fourth order, in the data's
/// own units.
struct Term {
  std::vector<std::string> residuals;
  Points points;
  double weight = 1;
};

}  // namespace flatnet
