#include "categories.hpp"

#include <algorithm>
#include <map>

#include "core/fail.hpp"
#include "core/note.hpp"
#include "formats/numbers.hpp"
#include "spelling.hpp"

namespace flatnet::cli {
namespace {

constexpr std::size_t most_categories = 1000;

/// Marks the columns with a word near the top. A later word is a stray one, and reading the column as numbers
/// will point it out.
void mark_text(AllRows& rows, const Columns& columns, std::vector<bool>& has_text) {
  constexpr std::size_t top_rows = 1000;
  rows.for_each([&](const SampleBlock& block, std::size_t first) {
    const TableRows* const table = block.data.table();
    if (table == nullptr) return false;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      for (std::size_t row = 0; row < std::min(table->rows(), top_rows - first) && !has_text[i]; ++row) {
        const std::string_view cell = table->text(row, columns[i]);
        has_text[i] = !is_number(cell) && !means_missing(cell);
      }
    }
    return first + block.rows() < top_rows;
  });
}

/// Such as $5, 12% or 3.5 kg.
bool is_amount(std::string_view text) {
  for (const std::string_view sign : {"$", "€", "£", "¥", "%"}) {
    if (text.starts_with(sign)) text.remove_prefix(sign.size());
    if (text.ends_with(sign)) text.remove_suffix(sign.size());
  }
  const std::string_view first_word = text.substr(0, text.find(' '));
  return is_number(trimmed(text)) ||
         (first_word.find_first_of(".,") != std::string_view::npos && is_number(first_word));
}

/// Throws if, by its cells or by its distinct values, the column is mostly numbers.
void check_is_text(AllRows& rows, std::size_t column, const std::vector<Tally>& tallies) {
  std::ptrdiff_t lead_in_cells = 0;
  std::ptrdiff_t lead_in_values = 0;
  std::size_t first_word = Range::to_end;
  for (const Tally& each : tallies) {
    if (means_missing(each.label)) continue;
    const std::ptrdiff_t sign = is_amount(each.label) ? -1 : 1;
    lead_in_cells += sign * static_cast<std::ptrdiff_t>(each.count);
    lead_in_values += sign;
    if (!is_number(each.label)) first_word = std::min(first_word, each.first_row);
  }
  if (lead_in_cells > 0 && lead_in_values >= 0) return;
  rows.reject(
      Side::data, std::min(first_word, rows.count() - 1), column,
      "is not a plain number, in a column of numbers; correct it, or give --categorical or --ignore for "
      "the column");
}

std::vector<std::string> categories_among(std::vector<Tally> tallies, AllRows& rows, std::size_t column,
                                          bool declared) {
  if (!declared) check_is_text(rows, column, tallies);
  if (tallies.size() > most_categories) {
    rows.reject(
        Side::data, 0, column,
        fmt::format("is one of more than {} different values, the limit for categories; if the column is "
                    "an id, a date or free text, leave it out with --ignore",
                    most_categories));
  }
  const bool hardly_repeats = tallies.size() > 10 ? 2 * tallies.size() > rows.count()
                                                  : tallies.size() > 5 && tallies.size() == rows.count();
  if (hardly_repeats && !declared) {
    rows.reject(
        Side::data, 0, column,
        fmt::format("is one of {} different values in {} rows, as in an id, a date or free text; leave "
                    "the column out with --ignore, or give --categorical",
                    tallies.size(), rows.count()));
  }
  if (!declared) merge_spellings(tallies, "--categorical");
  return labels_of(tallies);
}

}  // namespace

void merge_spellings(std::vector<Tally>& tallies, const char* option) {
  std::map<std::string, Tally> commonest;
  for (const Tally& each : tallies) {
    Tally& best = commonest.try_emplace(label_key(each.label), each).first->second;
    if (each.count > best.count) best = each;
  }
  std::erase_if(tallies, [&](const Tally& each) {
    const std::string& kept = commonest.at(label_key(each.label)).label;
    if (each.label != kept)
      print_note("reading {} as {}; {} keeps them apart\n", quote(each.label), quote(kept), option);
    return each.label != kept;
  });
}

std::vector<std::vector<std::string>> categories_of(AllRows& rows, const Columns& inputs,
                                                    const Columns& declared) {
  const auto is_declared = [&](std::size_t column) { return std::ranges::count(declared, column) > 0; };
  std::vector<bool> has_text(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) has_text[i] = is_declared(inputs[i]);
  mark_text(rows, inputs, has_text);
  Columns text_columns;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (has_text[i]) text_columns.push_back(inputs[i]);
  }
  std::vector<std::vector<Tally>> tallies = rows.tally(Side::data, text_columns, 2 * most_categories);
  std::vector<std::vector<std::string>> categories(inputs.size());
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (has_text[i])
      categories[i] = categories_among(std::move(tallies[next++]), rows, inputs[i], is_declared(inputs[i]));
  }
  return categories;
}

}  // namespace flatnet::cli
