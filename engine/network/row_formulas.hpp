#pragma once

#include <string>
#include <vector>

#include "expr/graph.hpp"
#include "flatnet/network.hpp"

namespace flatnet {

/// Formulas in a network's inputs and outputs, the outputs' derivatives, a row's further columns, and
/// unknowns.
struct RowFormulas {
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

  expr::Program program;  ///< With an input for each leaf, and an output for each formula.
  std::vector<Leaf> leaves;
  std::vector<std::string> columns;  ///< The further ones that it reads.
  /// Left for `check_derivatives`, which runs once for a plan, where formulas are compiled for every call.
  std::vector<Differentiated> differentiated{};

  bool operator==(const RowFormulas&) const = default;
};

/// `columns` names all that the rows have. The network's own unknowns are constants, unless they are among
/// those `trained`.
RowFormulas compile_formulas(const Network& network, const std::vector<std::string>& formulas,
                             const std::vector<std::string>& columns, const Unknowns& trained);

/// Those of the `columns` that the formulas need: the network's inputs, and then the further ones. None if
/// there are no `columns`. Throws unless each is there once, in the same case.
std::vector<std::string> columns_read(const Network& network, const std::vector<std::string>& formulas,
                                      const std::vector<std::string>& columns, const Unknowns& trained);

/// The place of each wanted name among the points' `columns`. Names keep their case, as in formulas: T is not
/// t.
std::vector<std::size_t> point_columns(const std::vector<std::string>& wanted,
                                       const std::vector<std::string>& columns);

void check_unknowns(const Unknowns& unknowns);

}  // namespace flatnet
