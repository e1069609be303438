// Binds the names in formulas to a network and to the columns of some points.
#pragma once

#include "flatnet/terms.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {

/// Compiled formulas, with the rows at which they are evaluated.
struct BoundFormulas {
  std::shared_ptr<const RowFormulas> formulas;
  /// The inputs are the network's. The targets are the further columns that the formulas read, or the first
  /// input as a placeholder if they read none.
  Dataset rows;
};

BoundFormulas bind(const Network& network, const std::vector<std::string>& formulas, const Points& points,
                   const Unknowns& trained = {});

}  // namespace flatnet
