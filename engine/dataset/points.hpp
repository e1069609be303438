#pragma once

#include "flatnet/terms.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {

/// Formulas with the rows that they are worked out on.
struct BoundFormulas {
  std::shared_ptr<const RowFormulas> formulas;
  /// The network's inputs, and as targets the further columns that the formulas read. Without any, an input
  /// stands in.
  Dataset rows;
};

BoundFormulas bind(const Network& network, const std::vector<std::string>& formulas, const Points& points,
                   const Unknowns& trained = {});

}  // namespace flatnet
