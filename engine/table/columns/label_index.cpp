#include "table/columns/label_index.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "dataset/steps.hpp"
#include "formats/numbers.hpp"
#include "table/columns/input_labels.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {

std::vector<std::string> numbered_classes(std::size_t count) {
  std::vector<std::string> names(count);
  for (std::size_t index = 0; index < count; ++index) names[index] = std::to_string(index);
  return names;
}

std::vector<std::string> classes_of(const Network& network) {
  const std::vector<std::string>& names = network.labels().classes;
  const std::size_t outputs = OutputSteps(network).width;
  return names.empty() && outputs > 1 ? numbered_classes(outputs) : names;
}

LabelIndex::LabelIndex(std::vector<std::string> labels, bool are_text) : labels_(std::move(labels)) {
  for (std::size_t index = 0; index < labels_.size(); ++index) places_.emplace(labels_[index], index);
  for (std::size_t index = 0; index < labels_.size(); ++index) {
    // An imported model may spell its classes 1.0 or True, or with separate accents.
    const std::string label = spelled(labels_[index]);
    places_.emplace(label, index);
    const auto [place, is_new] = by_key_.emplace(label_key(label), index);
    if (!is_new) place->second = std::nullopt;
    if (label == empty_category || (means_missing(label) && !are_text)) gap_ = index;
  }
}

std::optional<std::size_t> LabelIndex::find(const Block& block, std::size_t row, std::size_t column,
                                            bool takes_gaps) const {
  const std::optional<std::string_view> text = block.text(row, column);
  auto found = text ? places_.find(*text) : places_.end();
  if (found != places_.end()) return found->second;
  const std::string label = block.label(row, column);
  found = places_.find(label);
  if (found != places_.end()) return found->second;
  if (const auto alike = by_key_.find(label_key(label)); alike != by_key_.end()) return alike->second;
  if (takes_gaps && means_missing(label)) return gap_;
  if (label == "true" || label == "false") found = places_.find(label == "true" ? "1" : "0");
  return found == places_.end() ? std::nullopt : std::optional(found->second);
}

std::size_t LabelIndex::at(const Block& block, std::size_t row, std::size_t column,
                           std::string_view what) const {
  if (const std::optional<std::size_t> found = find(block, row, column, false)) return *found;
  const std::string label = block.label(row, column);
  if (label.empty()) block.reject(row, column, missing_value);
  const bool unnamed = what == "classes" && labels_ == numbered_classes(labels_.size()) && !is_number(label);
  block.reject(row, column,
               fmt::format("is none of the model's {} {}, {}{}", labels_.size(), what,
                           quote(fmt::format("{}", fmt::join(labels_, ", "))),
                           unnamed ? "; `classes` gives them names" : ""));
}

}  // namespace flatnet::table
