#pragma once

#include <cmath>
#include <map>

#include "table/columns/reservoir.hpp"
#include "table/columns/tallies.hpp"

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
  bool wants_labels;     ///< Otherwise a column of numbers or dates is tallied only while it has few values.
  Sample values;         ///< The numbers, and the dates in days.
  std::string format{};  ///< For `read_times`.
  bool numbers_are_dates = false;  ///< As 20240131 may be.

  // Each cell is one of these five.
  Cells gaps{};
  Cells numbers{};
  Cells dates{};     ///< Times of day too, and spans until `format` says that they are spans.
  Cells measures{};  ///< Numbers with a unit word.
  Cells words{};

  Cells empty{};
  Cells amounts{};
  Cells not_positive{};
  Cells bare{};  ///< Numbers other than 0 that have no unit. Only the first is sure to count.
  Cells zoned{};
  Cells doubtful{};  ///< Dates that can be read in several ways.
  Cells
      earliest_years{};  ///< Dates whose year of two digits is read as one of the first five that it can be.
  Cells latest_years{};  ///< And as one of the last five.
  std::string unit{};
  std::string other_unit{};  ///< The first amount with another.
  Table::Type type = Table::Type::unknown;
  double lowest = HUGE_VAL;
  double highest = -HUGE_VAL;
  double sum = 0;
  double last = 0;
  bool is_whole = true;
  bool decimal_comma = false;
  Tallies tallies{};
  std::string fault{};  ///< The message about a cell that cannot be read in any way.

  void add(const Block& block);
  [[nodiscard]] std::size_t texts() const { return words.count + dates.count + measures.count; }
  [[nodiscard]] std::size_t rows() const { return gaps.count + numbers.count + texts(); }
  [[nodiscard]] const std::string& first_text() const {
    return (words.count > 0 ? words : dates.count > 0 ? dates : measures).first;
  }
  /// Decides what only the whole column can show: whether its measures are numbers, and which form its dates
  /// have. Returns true if the column must be surveyed again, with the new `format` and `numbers_are_dates`.
  bool settle();

  /// The cells that can be read in one `Time::form`.
  struct Form {
    Cells cells{};
    double lowest = HUGE_VAL;
    double highest = -HUGE_VAL;
  };
  std::map<std::string, Form> forms{};
  std::size_t cells_with_form = 0;
  bool numbers_fit_dates = true;

 private:
  void add_value(Cells& kind, double value, const Block& block, std::size_t row);
  void add_number(Cells& kind, double value, std::string_view own_unit, const Block& block, std::size_t row);
  bool add_time(const Block& block, std::size_t row);
  void add_cell(const Block& block, std::size_t row);
};

}  // namespace flatnet::table
