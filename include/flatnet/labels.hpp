// The names of a network's inputs, outputs and classes, and how its inputs are read from a table's columns.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace flatnet {

/// How an input gets its value from a cell of a table.
struct Reading {
  enum class Kind : std::uint8_t {
    number,    ///< The cell's number.
    positive,  ///< The same, for a network that takes its logarithm.
    constant,  ///< `fill`, whatever the number.
    gap,       ///< 0, unless the cell is missing. It follows the column's other inputs.
    category,  ///< 1 for the input's entry in `Labels::categories`, and 0 for the column's others.
    code,      ///< `fill` + 1 + the cell's place among `codes`.
    days,      ///< The days from `time` to the cell's date, both counted from 1970.
    sine,      ///< Of 2π times the cell's days since 1970, over a period of `time` days.
    cosine,
  };

  Kind kind = Kind::number;
  double fill = 0;  ///< The value for a missing cell, and for a category that is not known.
  double time = 0;
  std::vector<std::string> codes{};
  std::string unit{};  ///< The unit seen in training, such as $ or km, or UTC for times with zones.
  /// How training read cells that could mean several things: an order such as m/d/y or a pattern for dates,
  /// `clock` for times of day, h:m:s or h:m for time spans, and `text` for categories among which NA is no
  /// gap.
  std::string format{};
  /// The lowest and the highest value of the column in training, with dates as days since 1970.
  std::optional<std::array<double, 2>> range{};
  std::array<double, 2> limits{};  ///< Beyond these, a value counts as far outside the `range`.
  bool decimal_comma = false;      ///< Whether the training table wrote 1.5 as 1,5.

  bool operator==(const Reading&) const = default;
};

/// The names that go with a network's numbers. Each list is empty or complete. For a sequence, `inputs` and
/// `targets` may instead name the values of one step.
struct Labels {
  std::vector<std::string> inputs{};
  std::vector<std::string> targets{};  ///< One for each output, or the one column that holds the class.
  std::vector<std::string> classes{};  ///< One for each output of a step, or two for one, cut at 0.5.
  /// For each input, the text in its column for which it is 1 and otherwise 0; empty if it takes a number.
  /// The inputs that come from one column share its name.
  std::vector<std::string> categories{};
  /// The header of the training table. Without a header, the names are `column 1` and so on.
  std::vector<std::string> columns{};
  /// One for each input. Without them, a missing cell or an unknown category is an error.
  std::vector<Reading> readings{};

  bool operator==(const Labels&) const = default;
};

}  // namespace flatnet
