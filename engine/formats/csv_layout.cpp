#include "formats/csv_layout.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/fail.hpp"
#include "formats/csv_header.hpp"
#include "formats/dates.hpp"
#include "formats/safetensors.hpp"

namespace flatnet {
namespace {

constexpr std::size_t voting_records = 200;
constexpr std::size_t sampled_records = 2000;
constexpr std::size_t most_columns = std::size_t{1} << 20;

std::size_t filled_fields(const Records& records, std::size_t record) {
  return count_fields(records, record, [](std::string_view text) { return !text.empty(); });
}

bool has_number(const Records& records, std::size_t record) {
  for (std::size_t column = 0; column < records.width(record); ++column) {
    if (is_number(records.field(record, column))) return true;
  }
  return false;
}

/// Returns the commonest number of fields near the top, among the records that hold a number if any does. A
/// tie goes to the width that gets there first.
std::size_t usual_width(const Records& records, const std::string& file) {
  std::map<std::size_t, std::size_t> votes{{0, 0}};
  std::size_t best = 0;
  for (std::size_t record = 0; record < std::min(records.size(), voting_records); ++record) {
    const std::size_t width = records.width(record);
    if (width > most_columns)
      fail("{}, line {} is past the limit of {} columns", file, records.line(record), most_columns);
    votes[width] += has_number(records, record) ? voting_records : 1;
    if (votes[width] > votes[best]) best = width;
  }
  return best;
}

/// Whether commas split all the first lines into the same number of fields, and into more than one.
bool is_even_with_commas(std::string_view text) {
  const Records sample(text, ',', voting_records);
  std::size_t record = 0;
  while (record < sample.size() && sample.width(record) == sample.width(0)) ++record;
  return sample.size() > 0 && record == sample.size() && sample.width(0) > 1;
}

/// The comma is tried late, since it may be a decimal mark in a file with another delimiter.
char find_delimiter(std::string_view text, const std::string& file) {
  // R's write.table quotes the names, and puts a space between them.
  const std::string_view top = text.substr(0, text.find('\n'));
  if (top.starts_with('"') && top.find("\" \"") != std::string_view::npos && Records(top, ' ', 1).size() == 1)
    return ' ';
  std::optional<char> between_words;
  for (const char candidate : {'\t', ';', '|', ',', ' '}) {
    if (text.find(candidate) == std::string_view::npos) continue;
    const Records sample(text, candidate, voting_records);
    const std::size_t width = usual_width(sample, file);
    if (width < 2 || (candidate != ',' && sample.width(0) == 1 && is_even_with_commas(text))) continue;
    const std::size_t last = sample.size() - 1;
    // A candidate may also be padding or part of a text, so one with numbers around it is preferred.
    const std::size_t needed = candidate == ' ' ? std::max<std::size_t>(2, sample.width(last) - 1) : 1;
    if (candidate == ',' || count_fields(sample, last, is_number) >= needed) return candidate;
    if (candidate != ' ' && !between_words) between_words = candidate;
  }
  return between_words.value_or(',');
}

bool fits(const Records& records, std::size_t record, std::size_t width) {
  return records.width(record) >= width && records.used_width(record) <= width;
}

/// Returns the first record below any titles.
std::size_t below_titles(const Records& records, std::size_t width) {
  const auto is_title = [&](std::size_t record) {
    const bool lone = filled_fields(records, record) == 1 && !records.field(record, 0).empty();
    // In a single column, only the numbers further down tell a title and a header from rows.
    const bool set_apart = width > 1 || (is_words(records.field(record + 1, 0)) &&
                                         is_number(records.field(records.size() - 1, 0)) && record < 4);
    return ((lone && set_apart) || !fits(records, record, width)) && is_words(records.field(record, 0));
  };
  std::size_t first = 0;
  while (first + 1 < records.size() && is_title(first)) ++first;
  return first;
}

/// Whether the first column only numbers or names the rows. pandas and R write such a column without a name.
bool is_index(const Records& records, std::size_t first) {
  bool whole = true;
  bool words = true;
  std::set<std::string_view> distinct;
  for (std::size_t record = first; record < records.size(); ++record) {
    const std::string_view cell = records.field(record, 0);
    whole &= cell.find_first_not_of("0123456789") == std::string_view::npos;
    words &= !is_number(cell) && !parse_date(cell);
    distinct.insert(cell);
  }
  return whole || (words && distinct.size() == records.size() - first);
}

/// Whether the record above `first` is a header that is one field short. R's write.table gives the rows'
/// names no field there.
bool follows_short_header(const Records& records, std::size_t first, std::size_t width, std::string_view top,
                          const CsvOptions& options) {
  if (first == 0 || records.width(first - 1) + 1 != width || options.format.header == false) return false;
  const bool may_be_title = width == 2 && !top.starts_with('"') && options.format.header != true;
  return !may_be_title && records.line(first) == records.line(first - 1) + 1 && is_index(records, first) &&
         is_header(records, first, width, options) != true;
}

/// Whether a record has a unit or nothing above each column of numbers, and is no row in the other columns.
bool holds_units(const Records& records, std::size_t record, std::size_t width) {
  const std::size_t end = std::min(records.size(), record + voting_records);
  if (record + 1 >= end || has_number(records, record)) return false;
  std::size_t units = 0;
  bool is_plain_unit = false;
  for (std::size_t column = 0; column < width; ++column) {
    const std::string_view cell = records.field(record, column);
    if (means_no_number(cell)) continue;
    if (parse_date(cell)) return false;
    std::size_t numbers = 0;
    for (std::size_t below = record + 1; below < end; ++below) {
      if (records.field(below, column) == cell) return false;
      numbers += is_number(records.field(below, column)) ? 1 : 0;
    }
    units += 2 * numbers >= end - record ? 1 : 0;
    is_plain_unit |= cell.find_first_of("[(") == 0 || cell == unit_of(cell);
  }
  return units >= (is_plain_unit ? 1 : 2);
}

/// Whether the comment above the first record is the header, as NumPy writes it, or as `# of rooms` starts
/// one.
bool is_header_in_comment(const Records& comment, const Records& records, std::size_t width,
                          const CsvOptions& options) {
  if (comment.size() != 1 || comment.width(0) != width || options.format.header == false) return false;
  const bool all_words = count_fields(comment, 0, is_words) == width;
  if (all_words && has_number(records, 0)) return true;
  return width > 1 && (all_words || options.format.header == true) &&
         is_header(records, 0, width, options) == false;
}

/// Fills in what `rules` says of the rows' contents. The rows start at the record `first`.
void survey_rows(const Records& records, std::size_t first, RowRules& rules) {
  std::ptrdiff_t words_ahead = 0;
  for (std::size_t record = first; record < records.size(); ++record) {
    if (!means_missing(records.field(record, 0))) words_ahead += is_words(records.field(record, 0)) ? 1 : -1;
    rules.has_numbers = rules.has_numbers || has_number(records, record);
  }
  rules.starts_with_text = words_ahead >= 0;
}

void check_is_text(std::string_view top, const std::string& file) {
  constexpr std::array<std::array<std::string_view, 3>, 4> others{
      {{"PAR1", "a Parquet file", "read_parquet"},
       {"ARROW1", "an Arrow file", "read_feather"},
       {"PK\3\4", "an xlsx workbook or another ZIP archive", "read_excel"},
       {"\xD0\xCF\x11\xE0", "an xls workbook", "read_excel"}}};
  const bool is_binary = top.find('\0') != std::string_view::npos;
  for (const auto& [signature, kind, reader] : others) {
    if (!is_binary || !top.starts_with(signature)) continue;
    fail(
        "{} is {}; save it as CSV, or in Python give pandas.{}(...) to flatnet.train or to a model's predict",
        file, kind, reader);
  }
  if (is_binary) fail("{} is not text, nor a .npy, .egb or IDX file; save it as CSV in UTF-8", file);
}

}  // namespace

std::string position_name(std::size_t column) { return fmt::format("column {}", column + 1); }

void CsvLayout::check_width(const Records& records, std::size_t record) const {
  if (fits(records, record, first_column + names.size())) return;
  if (records.width(record) == rows.width) {
    fail("{}, line {} has a value in field {}, which is empty at the top of the file", file,
         records.line(record), records.used_width(record));
  }
  fail("{}, line {} has {} fields, but most lines have {}", file, records.line(record), records.width(record),
       rows.width);
}

CsvLayout find_layout(std::string_view top, const std::string& file, const CsvOptions& options) {
  check_is_text(top, file);
  CsvLayout layout;
  layout.file = file;
  layout.delimiter = options.format.delimiter ? *options.format.delimiter : find_delimiter(top, file);
  const Records records(top, layout.delimiter, sampled_records);
  // A bad quote further down may only mean that `top` ends within a quoted field.
  if (records.bad_line() != 0 && records.size() < 3)
    fail("{}, line {}: a quote is misplaced or never closed", file, records.bad_line());
  if (records.size() == 0) fail("{} is empty", file);
  layout.rows.width = usual_width(records, file);
  std::size_t width = 0;
  for (std::size_t record = 0; record < records.size(); ++record) {
    if (records.width(record) == layout.rows.width) width = std::max(width, records.used_width(record));
  }

  std::size_t first = below_titles(records, width);
  const bool short_header = follows_short_header(records, first, width, top, options);
  if (short_header) --first;
  const Records comment(records.top_comment(), layout.delimiter, 1);
  const bool commented =
      first == 0 && !short_header && is_header_in_comment(comment, records, width, options);
  std::optional<bool> header_row = commented ? false : short_header ? true : options.format.header;
  if (!header_row) header_row = is_header(records, first, width, options);
  if (!header_row) {
    fail("{}, line {} could be a header or a row of data; say which with `header`", file,
         records.line(first));
  }
  layout.has_header = commented || *header_row;
  // Without a header below it, a line of several fields is a header or a row of the wrong length, not a
  // title.
  while (!layout.has_header && first > 0 && (width == 1 || filled_fields(records, first - 1) > 1)) --first;
  if (!layout.has_header && first > 0 && width == 2 && layout.delimiter == ',' && !options.format.header &&
      records.line(first) == records.line(first - 1) + 1) {
    fail(
        "{} could be one column with decimal commas or two below a title; give `delimiter` ';', or say which "
        "with `header`",
        file);
  }
  if (*header_row && !short_header && first > 0 && records.width(first - 1) + 1 == width && width > 2 &&
      has_number(records, first) && is_header(records, first, width, options) == false)
    fail("{}, line {} has {} names, but the rows have {} fields", file, records.line(first - 1), width - 1,
         width);
  layout.top_records = first + (*header_row ? 1 : 0);
  if (*header_row && holds_units(records, layout.top_records, width))
    layout.units_line = records.line(layout.top_records++);

  const Records& source = commented ? comment : records;
  if (short_header || (layout.has_header && width > 1 && source.field(first, 0).empty() &&
                       is_index(records, layout.top_records)))
    layout.first_column = 1;
  for (std::size_t column = layout.first_column; column < width; ++column) {
    const std::string_view name =
        layout.has_header ? source.field(first, column - (short_header ? 1 : 0)) : "";
    layout.names.push_back(name.empty() ? position_name(layout.names.size()) : std::string(name));
    if (!name.empty() && !is_utf8(layout.names.back()))
      fail("{}, line {} is not UTF-8 text; give its `encoding`, such as cp1252, or save it as UTF-8", file,
           source.line(first));
  }
  const std::size_t above_rows = layout.top_records > 0 ? records.line(layout.top_records - 1)
                                 : commented            ? records.top_comment_line()
                                                        : 0;
  layout.rows.first_line = above_rows + 1;
  layout.rows.keeps_empty = options.answers_rows && options.fills_gaps && !options.format.skip_empty_rows;
  survey_rows(records, layout.top_records, layout.rows);
  if (!short_header) layout.check_width(records, first);
  return layout;
}

}  // namespace flatnet
