// Binds the names in formulas to a network and to the columns of some points.
#pragma once

#include "flatnet/terms.hpp"
#include "network/row_formulas.hpp"
#include "ranks/shard.hpp"

namespace flatnet {

/// Compiled formulas, with the rows at which they are evaluated.
struct BoundFormulas {
  std::shared_ptr<const RowFormulas> formulas;
  /// The inputs are the network's. The targets are the further columns that the formulas read, with room for
  /// their means. If they need neither, the first input is a placeholder.
  Dataset rows;
};

inline FormulaUse use_of(const Term& term) { return term.squared ? FormulaUse::squares : FormulaUse::sums; }

/// Returns the points themselves, or those that a box has for these formulas.
FLATNET_INTERNAL Points drawn_points(const Network& network, const std::vector<std::string>& formulas,
                                     const Points& points, const Unknowns& trained = {},
                                     FormulaUse use = FormulaUse::values);

BoundFormulas bind(const Network& network, const std::vector<std::string>& formulas, const Points& points,
                   const Unknowns& trained = {}, FormulaUse use = FormulaUse::values);
/// Throws unless each column that the formulas take as a constant is one number on all the ranks.
void check_constant_columns(const BoundFormulas& bound, const Shard& shard = {});

/// Writes the same values into each row of some columns.
void fill_rows(std::span<const double> values, const Matrix& columns);

}  // namespace flatnet
