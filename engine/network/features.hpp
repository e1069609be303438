// Groups a network's inputs by the columns of the data table that they come from. One column may give several
// inputs, such as one for each category.
#pragma once

#include <string>
#include <vector>

#include "flatnet/network.hpp"

namespace flatnet {

inline bool holds_number(Reading::Kind kind) {
  return kind == Reading::Kind::number || kind == Reading::Kind::positive || kind == Reading::Kind::constant;
}

/// One column, and the consecutive inputs that are made from it.
struct Feature {
  std::string name;
  std::size_t first_input;
  Reading::Kind kind;  ///< The kind of its first input.
  std::size_t inputs = 1;
  std::vector<std::string> categories{};  ///< Each has an input of its own, or a code.
};

FLATNET_INTERNAL std::vector<Feature> features_of(const Labels& labels, std::size_t inputs);
/// Returns the name of each feature's column.
FLATNET_INTERNAL std::vector<std::string> input_names(const Labels& labels);
/// Whether every column is a number that goes to one input.
bool takes_plain_numbers(const Labels& labels);
/// Throws unless the readings fit the other labels and each other.
void check_readings(const Labels& labels);

/// Returns the name of a step's value within a window. `step` counts from 0, and the name from 1.
std::string name_at_step(const std::string& name, std::size_t step);
/// Returns the labels that go with a whole row. Names for the values of one step are left out.
FLATNET_INTERNAL Labels row_labels(const Network& network);
/// Whether the inputs have a name for each value of a whole window, which says nothing of a step's values.
FLATNET_INTERNAL bool names_whole_window(const Network& network);

/// Whether the names are all like `column 3`, as those of a table without a header are.
FLATNET_INTERNAL bool are_positions(const std::vector<std::string>& names);

}  // namespace flatnet
