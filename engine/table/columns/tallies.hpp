// Counts how often each distinct value occurs in a column.
#pragma once

#include <unordered_map>

#include "table/read/block.hpp"

namespace flatnet::table {

/// A distinct value of a column, and the number of cells that have it.
struct Tally {
  std::string label;
  std::size_t count;
};

std::vector<std::string> labels_of(const std::vector<Tally>& tallies);

/// Merges words that share a `label_key` into their commonest spelling, and tells the user. Words that differ
/// only in case stay apart if both are common. `setting` names the setting that would keep them all apart.
void merge_spellings(std::vector<Tally>& tallies, const char* setting, const NoteCallback& on_note);

/// Lets a map with string keys be searched with a `string_view`.
struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <class Value>
using ByText = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

class Tallies {
 public:
  /// Counts a block's cells. Once there are more than `most` distinct values, it stops for good, and
  /// `is_complete` is false.
  void add(const Block& block, std::size_t column, std::size_t most);
  [[nodiscard]] bool is_complete() const { return is_complete_; }
  /// Returns the numbers in ascending order, and then the words in alphabetical order.
  [[nodiscard]] std::vector<Tally> sorted() const;

 private:
  ByText<Tally> by_text_;
  std::unordered_map<double, Tally> by_number_;
  bool is_complete_ = true;
};

}  // namespace flatnet::table
