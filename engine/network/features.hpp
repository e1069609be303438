#pragma once

#include <string>
#include <vector>

#include "flatnet/labels.hpp"

namespace flatnet {

inline bool holds_number(Reading::Kind kind) {
  return kind == Reading::Kind::number || kind == Reading::Kind::positive || kind == Reading::Kind::constant;
}

/// The consecutive inputs that a network makes of one column.
struct Feature {
  std::string name;
  std::size_t first_input;
  Reading::Kind kind;  ///< Of the first.
  std::size_t inputs = 1;
  std::vector<std::string> categories{};  ///< With an input each, or with a code each.
};

std::vector<Feature> features_of(const Labels& labels, std::size_t inputs);
/// One for each feature.
std::vector<std::string> input_names(const Labels& labels);
/// Whether each column is a number for one input.
bool takes_plain_numbers(const Labels& labels);
/// Throws unless the readings fit the other labels and each other.
void check_readings(const Labels& labels);

/// Whether a model's columns came from a table without a header.
bool are_positions(const std::vector<std::string>& names);

}  // namespace flatnet
