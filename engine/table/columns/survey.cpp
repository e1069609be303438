#include "table/columns/survey.hpp"

#include <algorithm>
#include <utility>

#include "flatnet/error.hpp"
#include "formats/numbers.hpp"

namespace flatnet::table {
namespace {

/// Whether the text has four digits in a row.
bool has_full_year(std::string_view date) {
  return !std::ranges::search_n(date, 4, true, {}, is_digit).empty();
}

}  // namespace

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

void Survey::add_number(Cells& kind, double value, std::string_view own_unit, const Block& block,
                        std::size_t row) {
  add_value(kind, value, block, row);
  numbers_fit_dates = numbers_fit_dates && value >= 1e4 && !block.times(row, column, format).empty();
  if (own_unit.empty()) return value == 0 ? void() : bare.add(block, row, column);
  amounts.add(block, row, column);
  if (unit.empty()) unit = own_unit;
  if (!fits_unit(own_unit, unit) && other_unit.empty()) other_unit = block.describe(row, column);
}

bool Survey::add_time(const Block& block, std::size_t row) {
  const std::vector<Time> times = block.times(row, column, format);
  if (times.empty()) return false;
  add_value(times[0].is_span() && times[0].form == format ? numbers : dates, times[0].value, block, row);
  if (times[0].has_zone) zoned.add(block, row, column);
  if (times[0].value != times.back().value) doubtful.add(block, row, column);
  // A year of two digits is from 1950 to 2049, so a column that reaches both ends has probably wrapped round.
  const double year = 1970 + times[0].value / 365.2425;
  if (!times[0].is_span() && (year < 1955 || year >= 2045) && !has_full_year(block.label(row, column)))
    (year < 1955 ? earliest_years : latest_years).add(block, row, column);
  if (times[0].form.empty()) return true;
  ++cells_with_form;
  for (const Time& time : times) {
    Form& form = forms[time.form];
    form.cells.add(block, row, column);
    form.lowest = std::min(form.lowest, time.value);
    form.highest = std::max(form.highest, time.value);
  }
  return true;
}

void Survey::add_cell(const Block& block, std::size_t row) {
  if (numbers_are_dates && add_time(block, row)) return;
  if (const double plain = block.plain_number(row, column); !std::isnan(plain))
    return numbers_fit_dates || bare.count == 0 ? add_number(numbers, plain, "", block, row)
                                                : add_value(numbers, plain, block, row);
  const std::string_view text = block.text(row, column).value_or("");
  const std::optional<double> number = block.amount(row, column);
  if (number ? std::isnan(*number) : means_no_number(text)) {
    if (text.empty()) empty.add(block, row, column);
    return gaps.add(block, row, column);
  }
  const bool is_text = !number || has_unit_word(text);
  if (is_text && add_time(block, row)) return;
  if (!number) return words.add(block, row, column);
  add_number(is_text ? measures : numbers, *number, unit_of(text), block, row);
}

bool Survey::settle() {
  if (other_unit.empty() && !fits_unit("", unit)) other_unit = bare.first;
  if (words.count > 0) return false;
  if (earliest_years.count > 0 && latest_years.count > 0) {
    fault =
        latest_years.first +
        " would be after 2044, and other dates in its column before 1955; write the years with four digits";
    return false;
  }
  if (measures.count > 0 && dates.count == 0 && other_unit.empty())
    numbers.count += std::exchange(measures.count, 0);
  numbers_are_dates = numbers.count > 0 && numbers_fit_dates;
  if (forms.empty() || numbers.count + measures.count > 0) return numbers_are_dates;
  const std::string example = forms.rbegin()->second.cells.first;
  std::erase_if(forms, [&](const auto& form) { return form.second.cells.count < cells_with_form; });
  if (forms.empty()) fault = example + " is unlike other dates or times in its column; give `date_format`";
  if (forms.empty()) return false;
  // Most dates such as 31/01/24 could start with the year, but would then be spread over decades.
  const auto spread = [](const auto& form) { return form.second.highest - form.second.lowest; };
  const auto back = std::prev(forms.end());
  if (back->first.starts_with('y') && spread(*back) > spread(*forms.begin())) forms.erase(back);
  if (forms.size() == 1 || forms.begin()->first == Time::time_of_day) {
    format = forms.begin()->first;
    return true;
  }
  if (doubtful.count > 0)
    fault = doubtful.first + " leaves the order of day and month open; give `date_format` dmy, mdy or ymd";
  return false;
}

void Survey::add(const Block& block) {
  constexpr std::size_t few_values = 32;
  type = block.type(column);
  decimal_comma |= block.suggests_decimal_comma(column);
  for (std::size_t row = 0; row < block.rows(); ++row) add_cell(block, row);
  try {
    if (fault.empty())
      tallies.add(block, column,
                  wants_labels || type == Table::Type::category || words.count + measures.count > 0
                      ? most_labels + 1
                      : few_values);
  } catch (const Error& error) {
    fault = error.what();
  }
}

}  // namespace flatnet::table
