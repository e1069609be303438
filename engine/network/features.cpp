#include "network/features.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/plain_number.hpp"

namespace flatnet {

std::vector<Feature> features_of(const Labels& labels, std::size_t inputs) {
  using enum Reading::Kind;
  std::vector<Feature> features;
  for (std::size_t input = 0; input < inputs; ++input) {
    const std::string name = labels.inputs.size() == inputs ? labels.inputs[input] : "";
    const bool is_text = !labels.categories.empty() && !labels.categories[input].empty();
    const Reading::Kind kind = !labels.readings.empty() ? labels.readings[input].kind
                               : is_text                ? category
                                                        : number;
    const auto follows = [&](Reading::Kind first) {
      return input > 0 && features.back().name == name && features.back().kind == first;
    };
    const bool goes_on = kind == category ? follows(category)
                         : kind == gap
                             ? follows(number) || follows(positive) || follows(constant) || follows(days)
                             : (kind == sine || kind == cosine) && follows(days);
    if (goes_on) {
      ++features.back().inputs;
    } else {
      features.push_back({name, input, kind});
    }
    if (is_text) features.back().categories.push_back(labels.categories[input]);
    if (kind == code) features.back().categories = labels.readings[input].codes;
  }
  return features;
}

bool takes_plain_numbers(const Labels& labels) {
  return std::ranges::all_of(labels.categories, &std::string::empty) &&
         std::ranges::all_of(labels.readings,
                             [](const Reading& reading) { return holds_number(reading.kind); });
}

void check_readings(const Labels& labels) {
  using enum Reading::Kind;
  if (labels.inputs.empty()) fail("readings need the names of their inputs");
  for (const Feature& feature : features_of(labels, labels.inputs.size())) {
    bool fits = feature.kind != gap && feature.kind != sine && feature.kind != cosine;
    for (std::size_t input = feature.first_input; input < feature.first_input + feature.inputs; ++input) {
      const Reading& own = labels.readings[input];
      for (const double end : own.range.value_or(own.limits)) fits &= std::isfinite(end);
      fits &= std::isfinite(own.limits[0]) && std::isfinite(own.limits[1]) && std::isfinite(own.fill) &&
              std::isfinite(own.time) && (own.time > 0 || (own.kind != sine && own.kind != cosine)) &&
              (own.kind == category) == (!labels.categories.empty() && !labels.categories[input].empty());
    }
    if (!fits) fail("the readings of the column {} do not fit its inputs", quote(feature.name));
  }
}

std::vector<std::string> input_names(const Labels& labels) {
  std::vector<std::string> names;
  for (const Feature& feature : features_of(labels, labels.inputs.size())) names.push_back(feature.name);
  return names;
}

std::string name_at_step(const std::string& name, std::size_t step) {
  return fmt::format("{}_step_{}", name, step + 1);
}

Labels row_labels(const Network& network) {
  Labels labels = network.labels();
  if (labels.inputs.size() != network.inputs()) labels.inputs.clear();
  if (labels.classes.empty() && labels.targets.size() != network.outputs()) labels.targets.clear();
  return labels;
}

bool names_whole_window(const Network& network) {
  const std::vector<std::string>& names = network.labels().inputs;
  return network.flat().layer_shapes[0].steps > 1 && names.size() == network.inputs() &&
         !are_positions(names);
}

bool are_positions(const std::vector<std::string>& names) {
  constexpr std::string_view prefix = "column ";
  return std::ranges::all_of(names, [&](std::string_view name) {
    return name.starts_with(prefix) && plain_number<std::size_t>(name.substr(prefix.size()));
  });
}

}  // namespace flatnet
