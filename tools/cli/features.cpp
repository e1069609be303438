#include "features.hpp"

#include <algorithm>

#include "formats/numbers.hpp"

namespace flatnet::cli {

std::vector<Feature> features_of(const Labels& labels, std::size_t inputs) {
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

std::vector<std::string> input_names(const Labels& labels) {
  std::vector<std::string> names;
  for (const Feature& feature : features_of(labels, labels.inputs.size())) names.push_back(feature.name);
  return names;
}

bool are_positions(const std::vector<std::string>& names) {
  constexpr std::string_view prefix = "column ";
  return std::ranges::all_of(names, [&](std::string_view name) {
    return name.starts_with(prefix) && plain_number<std::size_t>(name.substr(prefix.size()));
  });
}

}  // namespace flatnet::cli
