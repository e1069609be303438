// A survey records what one pass over a column shows: the kinds of its cells, their range, their units and
// the forms of their dates.
#pragma once

#include <cmath>
#include <map>

#include "table/columns/reservoir.hpp"
#include "table/columns/tallies.hpp"

namespace flatnet::table {

inline constexpr std::size_t most_labels = 65536;

/// Counts the cells of one kind in a column.
struct Cells {
  std::size_t count = 0;
  std::string first{};  ///< The first such cell, from `Block::describe`.

  void add(const Block& block, std::size_t row, std::size_t column) {
    if (count++ == 0) first = block.describe(row, column);
  }
};

struct Survey {
  std::size_t column;
  /// If this is false, a column of numbers or dates is tallied only while it has few values.
  bool wants_labels;
  Reservoir values;                ///< The numbers, and the dates in days.
  std::string format{};            ///< The format of the dates, for `read_times`.
  bool numbers_are_dates = false;  ///< A number such as 20240131 is read as a date.

  // Each cell is one of these five.
  Cells gaps{};
  Cells numbers{};
  Cells dates{};     ///< Includes times of day, and time spans until `format` says that they are spans.
  Cells measures{};  ///< Numbers with a unit word.
  Cells words{};

  Cells empty{};
  Cells amounts{};
  Cells not_positive{};
  Cells bare{};  ///< Numbers other than 0 that have no unit. The count may stop after the first.
  Cells zoned{};
  Cells doubtful{};        ///< Dates that have several possible readings.
  Cells earliest_years{};  ///< Dates with a year of two digits that is read as 1950 to 1954.
  Cells latest_years{};    ///< The same for 2045 to 2049.
  std::string unit{};
  std::string other_unit{};  ///< The first cell whose unit differs from `unit`.
  Table::Type type = Table::Type::unknown;
  double lowest = HUGE_VAL;
  double highest = -HUGE_VAL;
  double sum = 0;
  double last = 0;
  bool is_whole = true;
  bool decimal_comma = false;
  Tallies tallies{};
  std::string fault{};  ///< The error message for a cell that cannot be read at all.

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
