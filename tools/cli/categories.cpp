#include "categories.hpp"

#include <algorithm>
#include <map>

#include "core/fail.hpp"
#include "formats/numbers.hpp"

namespace flatnet::cli {
namespace {

constexpr std::size_t most_categories = 1000;

/// A later word is then a stray one, and reading the column as numbers will point it out.
bool starts_with_numbers(const TableRows& table, std::size_t column) {
  for (std::size_t row = 0; row < std::min<std::size_t>(table.rows(), 1000); ++row) {
    if (!is_number(table.text(row, column)) && !means_missing(table.text(row, column))) return false;
  }
  return true;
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
void check_is_text(const Block& block, std::size_t column, const std::vector<Tally>& tallies) {
  std::ptrdiff_t lead_in_cells = 0;
  std::ptrdiff_t lead_in_values = 0;
  std::size_t first_word = block.rows() - 1;
  for (const Tally& each : tallies) {
    if (means_missing(each.label)) continue;
    const std::ptrdiff_t sign = is_amount(each.label) ? -1 : 1;
    lead_in_cells += sign * static_cast<std::ptrdiff_t>(each.count);
    lead_in_values += sign;
    if (!is_number(each.label)) first_word = std::min(first_word, each.first_row);
  }
  if (lead_in_cells > 0 && lead_in_values >= 0) return;
  block.reject(
      first_word, column,
      "is not a plain number, in a column of numbers; correct it, or give --categorical or --ignore for "
      "the column");
}

}  // namespace

std::string case_key(const std::string& label) { return label.size() == 1 ? label : lower_case(label); }

void merge_spellings(std::vector<Tally>& tallies, const char* option) {
  std::map<std::string, Tally> commonest;
  for (const Tally& each : tallies) {
    Tally& best = commonest.try_emplace(case_key(each.label), each).first->second;
    if (each.count > best.count) best = each;
  }
  std::erase_if(tallies, [&](const Tally& each) {
    const std::string& kept = commonest.at(case_key(each.label)).label;
    if (each.label != kept)
      fmt::print(stderr, "reading {} as {}; {} keeps them apart\n", quote(each.label), quote(kept), option);
    return each.label != kept;
  });
}

std::vector<std::string> categories_of(const Block& block, std::size_t column, bool declared) {
  if (!declared && (block.table() == nullptr || starts_with_numbers(*block.table(), column))) return {};
  std::vector<Tally> tallies = block.tally(column, 2 * most_categories);
  if (!declared) check_is_text(block, column, tallies);
  if (tallies.size() > most_categories) {
    block.reject(
        0, column,
        fmt::format("is one of more than {} different values, the limit for categories; if the column is "
                    "an id, a date or free text, leave it out with --ignore",
                    most_categories));
  }
  const bool hardly_repeats = tallies.size() > 10 ? 2 * tallies.size() > block.rows()
                                                  : tallies.size() > 5 && tallies.size() == block.rows();
  if (hardly_repeats && !declared) {
    block.reject(
        0, column,
        fmt::format("is one of {} different values in {} rows, as in an id, a date or free text; leave "
                    "the column out with --ignore, or give --categorical",
                    tallies.size(), block.rows()));
  }
  if (!declared) merge_spellings(tallies, "--categorical");
  std::vector<std::string> categories;
  categories.reserve(tallies.size());
  for (const Tally& each : tallies) categories.push_back(each.label);
  return categories;
}

}  // namespace flatnet::cli
