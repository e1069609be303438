// Looks a cell up among a model's classes, or among a column's categories.
#pragma once

#include "table/columns/tallies.hpp"

namespace flatnet::table {

class LabelIndex {
 public:
  /// If the labels `are_text`, one such as NA is a value, and does not stand for gaps.
  explicit LabelIndex(std::vector<std::string> labels, bool are_text = false);

  [[nodiscard]] const std::vector<std::string>& labels() const { return labels_; }
  /// Returns the label's place, if the cell matches one. If it `takes_gaps`, every spelling of a gap matches
  /// the label for gaps.
  [[nodiscard]] std::optional<std::size_t> find(const Block& block, std::size_t row, std::size_t column,
                                                bool takes_gaps) const;
  /// Like `find`, but throws if there is no match. `what` says in the message what the labels are.
  [[nodiscard]] std::size_t at(const Block& block, std::size_t row, std::size_t column,
                               std::string_view what) const;

 private:
  std::vector<std::string> labels_;
  ByText<std::size_t> places_;
  ByText<std::optional<std::size_t>> by_key_;  ///< The place is empty if two labels share the key.
  std::optional<std::size_t> gap_;
};

/// Returns "0", "1" and so on.
std::vector<std::string> numbered_classes(std::size_t count);
/// Returns the classes that a single target column holds for this network: their names, or their numbers if
/// it has no names for them.
std::vector<std::string> classes_of(const Network& network);

}  // namespace flatnet::table
