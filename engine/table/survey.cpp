#include "table/survey.hpp"

#include "flatnet/error.hpp"
#include "formats/dates.hpp"
#include "formats/numbers.hpp"

namespace flatnet::table {

void Survey::add_cell(const Block& block, std::size_t row) {
  const std::string_view text = block.text(row, column).value_or("");
  std::optional<double> value = block.number(row, column);
  if (value ? std::isnan(*value) : means_no_number(text)) {
    if (text.empty()) empty.add(block, row, column);
    return gaps.add(block, row, column);
  }
  Cells& kind = value ? numbers : dates;
  if (!value) value = parse_date(text);
  if (!value) return words.add(block, row, column);
  kind.add(block, row, column);
  values.add(*value);
  lowest = std::min(lowest, *value);
  highest = std::max(highest, *value);
  is_whole &= *value == std::floor(*value);
  if (*value <= 0) not_positive.add(block, row, column);
  const std::string_view own_unit = unit_of(text);
  if (own_unit.empty()) return;
  amounts.add(block, row, column);
  if (unit.empty()) unit = own_unit;
  if (own_unit != unit && other_unit.empty()) other_unit = block.describe(row, column);
}

void Survey::add(const Block& block) {
  constexpr std::size_t few_values = 32;
  for (std::size_t row = 0; row < block.rows(); ++row) add_cell(block, row);
  try {
    if (fault.empty())
      tallies.add(block, column, wants_labels || words.count > 0 ? most_labels + 1 : few_values);
  } catch (const Error& error) {
    fault = error.what();
  }
}

}  // namespace flatnet::table
