// Compiles the formulas that users write about a network's rows, such as the residual `d(u, x, x) - f`.
#pragma once

#include <string>
#include <vector>

#include "expr/graph.hpp"
#include "flatnet/network.hpp"

namespace flatnet {

/// What is done with the formulas' values: they are given to the caller, or a term's loss adds up their
/// squares or the values themselves.
enum class FormulaUse : std::uint8_t { values, squares, sums };

/// The column that holds the points' weights in a quadrature rule. Their mean is 1. No formula can name it.
inline constexpr const char* point_weight_column = "point weight";

/// Compiled formulas. They may read a network's inputs and outputs, the outputs' derivatives, a row's further
/// columns, unknowns, and means over all the rows.
///
/// A plan sees one row at a time, so it takes the means as further columns that its caller fills in. A row of
/// targets holds the named columns, then each mean, and then the loss's derivative by each mean.
struct RowFormulas {
  /// One value that the formulas read. `index` counts among the values of its kind.
  struct Leaf {
    enum class Kind : std::uint8_t { input, output, column, unknown, mean };
    Kind kind = Kind::input;
    std::size_t index = 0;
    std::vector<std::size_t> by{};  ///< The inputs by which an output is differentiated, in rising order.
    std::string text{};
    std::size_t site = 0;  ///< An output is taken at the row itself, or else at `sites[site - 1]`.

    bool operator==(const Leaf&) const = default;
  };

  /// A part of a formula that `d` differentiates once, and that may have a jump.
  struct Differentiated {
    expr::Program value;
    std::vector<bool> varies;  ///< Whether each of the value's inputs changes with the variable.
    std::string variable;
    std::string formula;

    bool operator==(const Differentiated&) const = default;
  };

  expr::Program program;  ///< It has an input for each leaf, and an output for each formula.
  std::vector<Leaf> leaves;
  std::vector<std::string> columns;  ///< The columns that the formulas read besides the network's inputs.
  /// `check_derivatives` examines these. It runs once for a plan, whereas formulas are compiled on every
  /// call.
  std::vector<Differentiated> differentiated{};
  /// The other points that `at` names. Each gives all the network's inputs, from leaves that come before the
  /// first leaf at that point.
  std::vector<expr::Program> sites{};
  expr::Program averaged{};    ///< It has an output for each mean: the value that is averaged.
  std::size_t mean_depth = 0;  ///< How deeply means lie within means, or 0 if there is none.
  /// The columns whose derivatives were taken to be 0. Each must be one number throughout.
  std::vector<std::string> constant_columns{};
  FormulaUse use = FormulaUse::values;

  [[nodiscard]] std::size_t means() const { return averaged.outputs.size(); }
  [[nodiscard]] std::size_t target_width() const { return columns.size() + 2 * means(); }
  /// Whether the rows cannot be taken in separate blocks.
  [[nodiscard]] bool needs_all_rows() const { return means() > 0 || !constant_columns.empty(); }
  bool operator==(const RowFormulas&) const = default;
};

/// Compiles the formulas, or throws. `columns` names all the columns of the rows. The network's own unknowns
/// become constants, unless they are among those `trained`.
FLATNET_INTERNAL RowFormulas compile_formulas(const Network& network,
                                              const std::vector<std::string>& formulas,
                                              const std::vector<std::string>& columns,
                                              const Unknowns& trained, FormulaUse use = FormulaUse::values);

/// Puts an expression of the graph in place of each leaf. The graph's inputs are the leaves themselves.
void replace_leaves(RowFormulas& formulas, expr::Graph& graph, std::span<const expr::Id> values);

/// Returns the columns that the formulas need: the network's inputs, and then the further ones. With no
/// `columns`, the list is empty. Throws unless each name is in `columns` exactly once.
FLATNET_INTERNAL std::vector<std::string> columns_read(const Network& network,
                                                       const std::vector<std::string>& formulas,
                                                       const std::vector<std::string>& columns,
                                                       const Unknowns& trained);

/// Returns the index of each wanted name among `columns`. Case matters, as in formulas: T is not t.
FLATNET_INTERNAL std::vector<std::size_t> point_columns(const std::vector<std::string>& wanted,
                                                        const std::vector<std::string>& columns);

void check_unknowns(const Unknowns& unknowns);

}  // namespace flatnet
