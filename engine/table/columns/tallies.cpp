#include "table/columns/tallies.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "formats/numbers.hpp"
#include "table/read/note.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {

std::vector<std::string> labels_of(const std::vector<Tally>& tallies) {
  std::vector<std::string> labels(tallies.size());
  std::ranges::transform(tallies, labels.begin(), &Tally::label);
  return labels;
}

void merge_spellings(std::vector<Tally>& tallies, const char* setting, const NoteCallback& on_note) {
  std::map<std::string, std::vector<Tally*>> spellings;
  for (Tally& each : tallies) {
    if (!is_number(each.label)) spellings[label_key(each.label)].push_back(&each);
  }
  for (const auto& [key, alike] : spellings) {
    Tally* const kept = *std::ranges::max_element(alike, {}, &Tally::count);
    for (Tally* const other : alike) {
      const bool is_common = other->count >= 3 && 20 * other->count >= kept->count;
      if (other == kept || (is_common && folded(other->label) == folded(kept->label))) continue;
      note(on_note, "reading {} as {}; {} keeps them apart", quote(other->label), quote(kept->label),
           setting);
      kept->count += std::exchange(other->count, 0);
    }
  }
  std::erase_if(tallies, [](const Tally& each) { return each.count == 0; });
}

void Tallies::add(const Block& block, std::size_t column, std::size_t most) {
  for (std::size_t row = 0; row < block.rows() && is_complete_; ++row) {
    const std::optional<std::string_view> text = block.text(row, column);
    const double number = text ? NAN : block.number(row, column).value_or(NAN);
    const auto count = [&](auto& tallies, const auto& key) {
      auto found = tallies.find(key);
      if (found == tallies.end()) found = tallies.emplace(key, Tally{block.label(row, column), 0}).first;
      ++found->second.count;
    };
    if (std::isnan(number)) {
      count(by_text_, text.value_or(""));
    } else {
      count(by_number_, number);
    }
    is_complete_ = by_text_.size() + by_number_.size() <= most;
  }
}

std::vector<Tally> Tallies::sorted() const {
  std::map<std::pair<double, std::string>, std::size_t> counts;
  const auto merge = [&](const Tally& each) {
    const double number =
        has_unit_word(each.label) ? HUGE_VAL : parse_number(each.label, '.').value_or(HUGE_VAL);
    counts[{std::isnan(number) ? HUGE_VAL : number, each.label}] += each.count;
  };
  for (const auto& entry : by_text_) merge(entry.second);
  for (const auto& entry : by_number_) merge(entry.second);
  std::vector<Tally> tallies;
  tallies.reserve(counts.size());
  for (const auto& [key, count] : counts) tallies.push_back({key.second, count});
  return tallies;
}

}  // namespace flatnet::table
