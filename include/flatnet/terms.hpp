// Losses that are written as residual formulas over points, as for physics-informed networks.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "flatnet/export.h"
#include "flatnet/tensor.hpp"

namespace flatnet {

struct Points;

/// A region in which flatnet draws the points itself. For a formula with `mean`, or a term that is not
/// squared, the points are those of a quadrature rule. Otherwise they are spread evenly.
struct Box {
  /// The range of one input or further column. Equal ends fix it, as on a boundary.
  struct Side {
    std::string name;
    double low = 0;
    double high = low;
  };

  std::vector<Side> sides{};
  std::size_t points = 0;  ///< About how many points to draw. With 0, the number suits the dimension.

  /// A box can stand wherever points are wanted.
  operator Points() const;
};

/// Rows with named columns: the network's inputs, in any order, and any others. Without names they are just
/// the inputs.
struct Points {
  Tensor values;
  std::vector<std::string> names{};
  Box box{};  ///< If it has sides, it takes the place of the values and the names.
};

inline Box::operator Points() const { return {{}, {}, *this}; }

/// A part of a loss: `weight` times the mean square, over the points, of each residual.
///
/// A residual is a formula in the names of the network's inputs and outputs, the points' other columns, and
/// the unknowns. `d(u, x, y)` in it is a derivative by those inputs, up to the fourth order, in the data's
/// own units. `at(f, x=formula)` is f at another point, and `mean(f)` is the mean of f over all the points.
struct Term {
  std::vector<std::string> residuals;
  Points points;
  double weight = 1;
  bool squared = true;  ///< If false, the loss has the mean of each residual itself, as for an energy.
};

}  // namespace flatnet
