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

inline std::vector<Feature> features_of(const Labels& labels, std::size_t inputs) {
  std::vector<Feature> features;
  for (std::size_t input = 0; input < inputs; ++input) {
    const std::string name = labels.inputs.empty() ? "" : labels.inputs[input];
    const bool is_text = !labels.categories.empty() && !labels.categories[input].empty();
    const bool goes_on =
        is_text && input > 0 && features.back().name == name && !features.back().categories.empty();
    if (!goes_on) features.push_back({name, input});
    if (is_text) features.back().categories.push_back(labels.categories[input]);
  }
  return features;
}

}  // namespace flatnet::cli
