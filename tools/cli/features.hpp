#pragma once

#include <string>
#include <vector>

#include "flatnet/network.hpp"

namespace flatnet::cli {

/// What a network makes of one column: an input, or one for each category of a column of text.
struct Feature {
  std::string name;
  std::size_t first_input;
  std::vector<std::string> categories{};
};

std::vector<Feature> features_of(const Labels& labels, std::size_t inputs);
/// One for each feature.
std::vector<std::string> input_names(const Labels& labels);

/// Whether a model's columns came from a table without a header.
bool are_positions(const std::vector<std::string>& names);

}  // namespace flatnet::cli
