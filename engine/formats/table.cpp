#include "formats/table.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device/matrix.hpp"
#include "formats/numbers.hpp"
#include "formats/safetensors.hpp"

namespace flatnet {
namespace {

constexpr std::size_t sampled_records = 200;

bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }

bool means_missing(std::string_view text) {
  constexpr std::array<std::string_view, 7> marks{"", "?", "NA", "N/A", "#N/A", "NaN", "null"};
  return std::ranges::any_of(marks, [&](std::string_view mark) { return equal_ignoring_case(text, mark); });
}

/// Whether text could be a name or a title, and is not a spreadsheet's error or a number gone wrong.
bool is_words(std::string_view text) {
  const bool has_letter = std::ranges::any_of(text, [](char c) {
    return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || static_cast<unsigned char>(c) >= 0x80;
  });
  const bool is_error = text == "None" || (text.starts_with('#') && text.ends_with('!'));
  return has_letter && !is_error && !is_number(text) && !means_missing(text);
}

template <class Test>
std::size_t count_fields(const Records& records, std::size_t record, const Test& test) {
  std::size_t count = 0;
  for (std::size_t column = 0; column < records.width(record); ++column)
    count += test(records.field(record, column)) ? 1 : 0;
  return count;
}

std::size_t filled_fields(const Records& records, std::size_t record) {
  return count_fields(records, record, [](std::string_view text) { return !text.empty(); });
}

/// The commonest width near the top, among the records that hold a number if any does. A tie goes to the
/// first.
std::size_t usual_width(const Records& records) {
  std::map<std::size_t, std::size_t> votes{{0, 0}};
  std::size_t best = 0;
  for (std::size_t record = 0; record < std::min(records.size(), sampled_records); ++record) {
    const std::size_t width = records.width(record);
    votes[width] += count_fields(records, record, is_number) > 0 ? sampled_records : 1;
    if (votes[width] > votes[best]) best = width;
  }
  return best;
}

std::string_view without_mark(std::string_view text, const std::string& file) {
  if (text.find('\0') != std::string_view::npos)
    fail("{} is neither UTF-8 text nor IDX; save it as CSV in UTF-8", file);
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  return text.starts_with(byte_order_mark) ? text.substr(byte_order_mark.size()) : text;
}

/// A comma comes late, since it may be a decimal mark among other delimiters.
char find_delimiter(std::string_view text, const TableOptions& options) {
  if (options.delimiter) return *options.delimiter;
  for (const char candidate : {'\t', ';', '|', ',', ' '}) {
    const Records sample(text, candidate, sampled_records);
    const std::size_t width = usual_width(sample);
    if (width < 2) continue;
    const std::size_t last = sample.size() - 1;
    // Any of them may also be padding or part of a text. Only a comma is trusted without numbers around it.
    const std::size_t needed = candidate == ' ' ? std::max<std::size_t>(2, sample.width(last) - 1) : 1;
    if (candidate == ',' || count_fields(sample, last, is_number) >= needed) return candidate;
  }
  return ',';
}

}  // namespace

Table::Table(std::string_view text, std::string file, const TableOptions& options)
    : file_(std::move(file)),
      delimiter_(find_delimiter(without_mark(text, file_), options)),
      records_(without_mark(text, file_), delimiter_, Range::to_end) {
  if (records_.bad_line() != 0)
    fail("{}, line {}: a quote is misplaced or never closed", file_, records_.bad_line());
  if (records_.size() == 0) fail("{} is empty", file_);
  find_rows(usual_width(records_), options);
  decimals_.assign(columns(), {options.decimal.value_or('.')});
  if (!options.decimal) find_decimals();
}

// A header has words where the rows below have numbers.
bool Table::is_header(std::size_t record, std::size_t width) const {
  const std::size_t numbers = count_fields(records_, record, is_number);
  if (record + 1 == records_.size()) return numbers == 0 && count_fields(records_, record, is_words) > 0;
  // pandas numbers its columns from 0, after an unnamed index if it writes one.
  const std::size_t index = records_.field(record, 0).empty() ? 1 : 0;
  std::size_t words = 0;
  bool counts_columns = width > 2;
  bool fractions_below = false;
  for (std::size_t column = 0; column < width; ++column) {
    const std::string_view top = records_.field(record, column);
    const std::string_view below = records_.field(record + 1, column);
    words += is_words(top) && (is_number(below) || (numbers == 0 && width > 1)) ? 1 : 0;
    counts_columns &= column < index || top == std::to_string(column - index);
    fractions_below |= is_number(below) && below.find_first_of(".,") != std::string_view::npos;
  }
  if (counts_columns && index == 1) return true;
  if ((words > 0 && numbers > 0) || (counts_columns && fractions_below)) {
    fail("{}, line {} could be a header or a row of data; say which with --header or --no-header", file_,
         records_.line(record));
  }
  return words > 0;
}

void Table::find_rows(std::size_t width, const TableOptions& options) {
  // Rows may differ by delimiters at their ends, if the columns there are empty throughout.
  std::size_t used = 0;
  const auto used_width = [&](std::size_t record) {
    std::size_t end = records_.width(record);
    while (records_.field(record, end - 1).empty()) --end;
    return end;
  };
  for (std::size_t record = 0; record < records_.size(); ++record) {
    if (records_.width(record) == width) used = std::max(used, used_width(record));
  }
  const auto fits = [&](std::size_t record) {
    return records_.width(record) >= used && used_width(record) <= used;
  };
  const auto is_title = [&](std::size_t record) {
    const bool lone = used > 1 && filled_fields(records_, record) == 1 && !records_.field(record, 0).empty();
    return (lone || !fits(record)) && is_words(records_.field(record, 0));
  };

  std::size_t first = 0;
  while (first + 1 < records_.size() && is_title(first)) ++first;
  // NumPy writes its header as a comment.
  const Records comment(records_.top_comment(), delimiter_, 1);
  const bool commented = first == 0 && comment.size() == 1 && comment.width(0) == used &&
                         count_fields(comment, 0, is_words) == used &&
                         count_fields(records_, 0, is_number) > 0 && options.header != false;
  const bool header_row = !commented && (options.header ? *options.header : is_header(first, used));
  has_header_ = commented || header_row;
  // Without a header below it, a line of several fields is a header or a row of the wrong length, not a
  // title.
  while (!has_header_ && first > 0 && filled_fields(records_, first - 1) > 1) --first;
  if (!has_header_ && first > 0 && used == 2 && delimiter_ == ',' && !options.header &&
      records_.line(first) == records_.line(first - 1) + 1) {
    fail(
        "{} could be one column with decimal commas or two below a title; give --delimiter ';' or "
        "--no-header",
        file_);
  }
  for (std::size_t record = first; record < records_.size(); ++record) {
    if (!fits(record)) {
      fail("{}, line {} has {} fields, but most lines have {}", file_, records_.line(record),
           records_.width(record), width);
    }
    if (!header_row || record > first) rows_.push_back(record);
  }
  find_columns(used, commented ? comment : records_, commented ? 0 : first);
}

void Table::find_columns(std::size_t width, const Records& source, std::size_t header) {
  // pandas and R write the row numbers as a first column without a name.
  const auto is_whole = [&](std::size_t record) {
    return records_.field(record, 0).find_first_not_of("0123456789") == std::string_view::npos;
  };
  if (has_header_ && width > 1 && source.field(header, 0).empty() && std::ranges::all_of(rows_, is_whole))
    first_column_ = 1;
  for (std::size_t column = first_column_; column < width; ++column) {
    const std::string_view name = has_header_ ? source.field(header, column) : "";
    names_.push_back(name.empty() ? fmt::format("column {}", names_.size() + 1) : std::string(name));
    if (!is_utf8(names_.back()))
      fail("{}, line {} is not UTF-8 text; save the file as UTF-8", file_, source.line(header));
  }
}

Table::Decimal Table::own_decimal(std::size_t column) const {
  Decimal found{0};
  for (std::size_t row = 0; row < rows(); ++row) {
    const std::string_view cell = text(row, column);
    if (cell.find_first_of(".,") == std::string_view::npos) continue;
    const bool with_point = parse_number(cell, '.').has_value();
    const bool with_comma = parse_number(cell, ',').has_value();
    if (with_point != with_comma) return {with_point ? '.' : ','};
    if (!with_point) break;
    if (!found.doubtful_row) found.doubtful_row = row;
  }
  return found;
}

// A number that reads only one way settles its column. A column of numbers like 1.234 or 1,234 follows the
// other columns only where they agree with each other and with the delimiter.
void Table::find_decimals() {
  for (std::size_t column = 0; column < columns(); ++column) decimals_[column] = own_decimal(column);
  const bool points = std::ranges::count(decimals_, '.', &Decimal::mark) > 0;
  const bool commas = std::ranges::count(decimals_, ',', &Decimal::mark) > 0;
  for (std::size_t column = 0; column < columns(); ++column) {
    Decimal& own = decimals_[column];
    if (own.mark != 0) continue;
    own.mark = '.';
    if (!own.doubtful_row) continue;
    const bool has_comma = text(*own.doubtful_row, column).find(',') != std::string_view::npos;
    const bool takes_comma = commas && !points && (has_comma || delimiter_ == ';');
    const bool takes_point =
        !commas && (has_comma ? points && delimiter_ != ';' : points || delimiter_ != ';');
    if (takes_comma || takes_point) own = {takes_comma ? ',' : '.'};
  }
}

std::optional<double> Table::number(std::size_t row, std::size_t column) const {
  const Decimal& decimal = decimals_[column];
  if (decimal.doubtful_row) {
    reject(*decimal.doubtful_row, column,
           "could have a decimal mark or a thousands separator; give --decimal");
  }
  return parse_number(text(row, column), decimal.mark);
}

bool Table::is_missing(std::size_t row, std::size_t column) const { return means_missing(text(row, column)); }

Tensor Table::numbers(std::span<const std::size_t> columns, DType type, bool finite) const {
  Tensor values = Tensor::uninitialized({rows(), columns.size()}, type);
  with_real(type, [&]<class T>(T) {
    T* out = values.matrix().row<T>();
    for (std::size_t row = 0; row < rows(); ++row) {
      for (const std::size_t column : columns) {
        const std::optional<double> value = number(row, column);
        if (!value && is_missing(row, column))
          reject(row, column, "is a missing value; fill it in or remove the row");
        if (!value && is_number(text(row, column)))
          reject(row, column,
                 fmt::format("does not use the column's decimal mark, '{}'", decimals_[column].mark));
        if (!value)
          reject(row, column, row == 0 ? "is not a number; --ignore leaves a column out" : "is not a number");
        *out = static_cast<T>(*value);
        if (std::isfinite(*value) && !std::isfinite(*out))
          reject(row, column, "is too large for float32; use --precision f64");
        if (finite && !std::isfinite(*out)) reject(row, column, "is not a finite number");
        ++out;
      }
    }
  });
  return values;
}

void Table::reject(std::size_t row, std::size_t column, const std::string& cause) const {
  fail("{}, line {}, {}: {} {}", file_, records_.line(rows_[row]),
       has_header_ ? "column " + quote(names_[column]) : names_[column], quote(text(row, column)), cause);
}

}  // namespace flatnet
