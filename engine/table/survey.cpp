#include "table/survey.hpp"

#include "flatnet/error.hpp"
#include "formats/dates.hpp"
#include "formats/numbers.hpp"

namespace flatnet::table {

void Survey::add_value(Cells& kind, double value, const Block& block, std::size_t row) {
  kind.add(block, row, column);
  values.add(value);
  sum += value;
  last = value;
  lowest = std::min(lowest, value);
  highest = std::max(highest, value);
  is_whole = is_whole && value == std::floor(value);
  if (value <= 0) not_positive.add(block, row, column);
}

void Survey::add_cell(const Block& block, std::size_t row) {
  if (const double plain = block.plain_number(row, column); !std::isnan(plain))
    return add_value(numbers, plain, block, row);
  const std::string_view text = block.text(row, column).value_or("");
  const std::optional<double> number = block.number(row, column);
  if (number ? std::isnan(*number) : means_no_number(text)) {
    if (text.empty()) empty.add(block, row, column);
    return gaps.add(block, row, column);
  }
  if (!number) {
    const std::optional<double> days = parse_date(text);
    return days ? add_value(dates, *days, block, row) : words.add(block, row, column);
  }
  add_value(numbers, *number, block, row);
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
