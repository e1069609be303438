#pragma once

#include <unordered_map>

#include "table/read/block.hpp"

namespace flatnet::table {

/// A distinct value of a column.
struct Tally {
  std::string label;
  std::size_t count;
};

std::vector<std::string> labels_of(const std::vector<Tally>& tallies);

/// Makes one label, in the commonest spelling, of words that share a `label_key`, and says so. Those that
/// differ in case stay apart if both are common. `setting` is the one that keeps them all apart.
void merge_spellings(std::vector<Tally>& tallies, const char* setting, const NoteCallback& on_note);

/// A map in which a `string_view` finds a text.
struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <class Value>
using ByText = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

/// Counts the labels of a column.
class Tallies {
 public:
  /// Gives up for good once there are more than `most`.
  void add(const Block& block, std::size_t column, std::size_t most);
  [[nodiscard]] bool is_complete() const { return is_complete_; }
  /// Numbers in their order, then words in theirs.
  [[nodiscard]] std::vector<Tally> sorted() const;

 private:
  ByText<Tally> by_text_;
  std::unordered_map<double, Tally> by_number_;
  bool is_complete_ = true;
};

}  // namespace flatnet::table
