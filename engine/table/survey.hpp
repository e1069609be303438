#pragma once

#include <cmath>

#include "table/sample.hpp"
#include "table/tallies.hpp"

namespace flatnet::table {

inline constexpr std::size_t most_labels = 65536;

/// The cells of one kind in a column.
struct Cells {
  std::size_t count = 0;
  std::string first{};  ///< As `Block::describe` has it.

  void add(const Block& block, std::size_t row, std::size_t column) {
    if (count++ == 0) first = block.describe(row, column);
  }
};

/// What one pass shows of a column.
struct Survey {
  std::size_t column;
  bool wants_labels;  ///< Otherwise a column of numbers or dates is tallied only while it has few values.
  Sample values;      ///< The numbers, and the dates in days.

  // Each cell is one of these four.
  Cells gaps{};
  Cells numbers{};
  Cells dates{};
  Cells words{};

  Cells empty{};
  Cells amounts{};
  Cells not_positive{};
  std::string_view unit{};
  std::string other_unit{};  ///< The first amount with another.
  double lowest = HUGE_VAL;
  double highest = -HUGE_VAL;
  double sum = 0;
  double last = 0;
  bool is_whole = true;
  Tallies tallies{};
  std::string fault{};  ///< The message about a cell that cannot be read in any way.

  void add(const Block& block);
  [[nodiscard]] std::size_t rows() const { return gaps.count + numbers.count + dates.count + words.count; }

 private:
  void add_value(Cells& kind, double value, const Block& block, std::size_t row);
  void add_cell(const Block& block, std::size_t row);
};

}  // namespace flatnet::table
