#pragma once

#include "table/columns/tallies.hpp"

namespace flatnet::table {

/// Finds a cell among a model's classes, or among a column's categories.
class LabelIndex {
 public:
  /// If the labels `are_text`, one such as NA is a value, and does not stand for gaps.
  explicit LabelIndex(std::vector<std::string> labels, bool are_text = false);

  [[nodiscard]] const std::vector<std::string>& labels() const { return labels_; }
  /// If it `takes_gaps`, any way to write a gap finds any other.
  [[nodiscard]] std::optional<std::size_t> find(const Block& block, std::size_t row, std::size_t column,
                                                bool takes_gaps) const;
  /// Throws if it is none of them. `what` they are goes into the message.
  [[nodiscard]] std::size_t at(const Block& block, std::size_t row, std::size_t column,
                               std::string_view what) const;

 private:
  std::vector<std::string> labels_;
  ByText<std::size_t> places_;
  ByText<std::optional<std::size_t>> by_key_;  ///< Empty where two share a key.
  std::optional<std::size_t> gap_;
};

/// "0", "1" and so on.
std::vector<std::string> numbered_classes(std::size_t count);
/// Those that one column of targets holds: the network's, or their numbers if it has no names for them.
std::vector<std::string> classes_of(const Network& network);

}  // namespace flatnet::table
