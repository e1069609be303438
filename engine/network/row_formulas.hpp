// Compiles the formulas that users write about a network's rows, such as the residual `d(u, x, x) - f`.
#pragma once

#include <string>
#include <vector>

#include "expr/graph.hpp"
#include "flatnet/network.hpp"

namespace flatnet {

/// Compiled formulas. They may read a network's inputs and outputs, the outputs' derivatives, a row's further
/// columns, and unknowns.
struct RowFormulas {
  /// One value that the formulas read. `index` counts among the values of its kind.
  struct Leaf {
    enum class Kind : std::uint8_t { input, output, column, unknown };
    Kind kind = Kind::input;
    std::size_t index = 0;
    std::vector<std::size_t> by{};  ///< The inputs by which an output is differentiated, in rising order.
    std::string text{};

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

  bool operator==(const RowFormulas&) const = default;
};

/// Compiles the formulas, or throws. `columns` names all the columns of the rows. The network's own unknowns
/// become constants, unless they are among those `trained`.
RowFormulas compile_formulas(const Network& network, const std::vector<std::string>& formulas,
                             const std::vector<std::string>& columns, const Unknowns& trained);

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
