#include "formats/csv.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/numbers.hpp"
#include "formats/safetensors.hpp"

namespace flatnet {
namespace {

constexpr std::size_t top_bytes = std::size_t{4} << 20;
constexpr std::size_t piece_bytes = std::size_t{1} << 16;

}  // namespace

CsvReader::CsvReader(FileReader file, const CsvOptions& options)
    : text_(std::move(file), options.format.encoding),
      layout_(std::make_shared<CsvLayout>(
          find_layout(text_.peek_lines(top_bytes), text_.file().name(), options))),
      parser_(layout_->delimiter, layout_->rows),
      decimal_marks_(layout_->names.size(), options.format.decimal.value_or(0)),
      skip_empty_rows_(options.format.skip_empty_rows),
      answers_rows_(options.answers_rows) {
  next_records(layout_->top_records);
}

Records CsvReader::next_records(std::size_t most) {
  Records records;
  // A block is much like the one before. Growing it bit by bit would copy it, into fresh memory each time.
  records.reserve(last_bytes_ + last_bytes_ / 16, last_rows_ * layout_->names.size());
  while (records.size() < most && records.bad_line() == 0) {
    const std::string_view lines = text_.peek_lines(piece_bytes);
    if (lines.empty()) {
      parser_.finish(records);
      break;
    }
    if (records.bytes() + lines.size() > largest_file)
      fail("cannot read {}: it is past the limit of {}", layout_->file, bytes_text(largest_file));
    text_.skip(parser_.feed(lines, records, most));
  }
  if (records.bad_line() != 0)
    fail("{}, line {}: a quote is misplaced or never closed", layout_->file, records.bad_line());
  last_rows_ = records.size() < most ? 0 : records.size();
  last_bytes_ = records.size() < most ? 0 : records.text_bytes();
  return records;
}

CsvRows CsvReader::next(std::size_t most) {
  CsvRows rows;
  rows.layout_ = layout_;
  rows.records_ = next_records(most);
  for (std::size_t row = 0; row < rows.rows(); ++row) layout_->check_width(rows.records_, row);
  if (const LineCount& empty = parser_.doubtful().empty_between; empty.count > 0 && !skip_empty_rows_) {
    fail(
        "{}, line {}: every cell is empty, so it could be a blank line or a row of missing values; "
        "`skip_empty_rows` leaves such rows out",
        layout_->file, empty.first_line);
  }
  rows.find_decimals(decimal_marks_);
  return rows;
}

DoubtfulLines CsvReader::doubtful() const {
  DoubtfulLines lines = parser_.doubtful();
  if (answers_rows_) lines.empty_left_out.add(parser_.pending());
  return lines;
}

CsvRows::Decimal CsvRows::own_decimal(std::size_t column) const {
  Decimal found;
  for (std::size_t row = 0; row < rows(); ++row) {
    const std::string_view cell = text(row, column);
    if (std::ranges::none_of(cell, [](char c) { return c == '.' || c == ','; })) continue;
    const bool with_point = parse_number(cell, '.').has_value();
    const bool with_comma = parse_number(cell, ',').has_value();
    if (with_point != with_comma) return {with_point ? '.' : ','};
    if (with_point && unit_of(cell) == "$" && layout_->delimiter != ';') return {'.'};
    if (with_point && !found.doubtful_row) found.doubtful_row = row;
  }
  return found;
}

// A number that reads only one way settles its column. A column of numbers like 1.234 or 1,234 follows the
// other columns only where they agree with each other and with the delimiter.
void CsvRows::find_decimals(std::vector<char>& marks) {
  for (std::size_t column = 0; column < marks.size(); ++column)
    decimals_.push_back(marks[column] != 0 ? Decimal{marks[column]} : own_decimal(column));
  const bool points = std::ranges::count(decimals_, '.', &Decimal::mark) > 0;
  has_commas_ = std::ranges::count(decimals_, ',', &Decimal::mark) > 0;
  const bool semicolons = layout_->delimiter == ';';
  for (std::size_t column = 0; column < marks.size(); ++column) {
    Decimal& own = decimals_[column];
    if (own.doubtful_row) {
      const bool has_comma = text(*own.doubtful_row, column).find(',') != std::string_view::npos;
      const bool takes_comma = has_commas_ && !points && (has_comma || semicolons);
      const bool takes_point = !has_commas_ && (has_comma ? points && !semicolons : points || !semicolons);
      if (takes_comma || takes_point)
        own = {takes_comma ? ',' : '.', {}, takes_point && !points ? own.doubtful_row : std::nullopt};
    }
    marks[column] = own.mark;
  }
}

std::optional<double> CsvRows::number(std::size_t row, std::size_t column) const {
  return parse_number(text(row, column), decimals_[column].mark == ',' ? ',' : '.');
}

void CsvRows::check_decimal(std::size_t column, bool expected) const {
  const Decimal& own = decimals_[column];
  if (const std::optional<std::size_t> row = expected && own.guessed_row ? own.guessed_row : own.doubtful_row)
    fail("{} could have a decimal mark or a thousands separator; give `decimal`", describe(*row, column));
}

CsvRows CsvRows::only(std::span<const std::int64_t> rows) const {
  CsvRows some;
  some.layout_ = layout_;
  some.records_ = records_.only(rows);
  some.has_commas_ = has_commas_;
  for (std::size_t column = 0; column < decimals_.size(); ++column) {
    Decimal& own =
        some.decimals_.emplace_back(is_in_doubt(column) ? some.own_decimal(column) : decimals_[column]);
    if (own.guessed_row) own.guessed_row = some.own_decimal(column).doubtful_row;
  }
  return some;
}

std::string CsvRows::describe(std::size_t row, std::size_t column) const {
  const std::string& name = layout_->names[column];
  std::string cell(text(row, column));
  // A message must be UTF-8, whatever the file is.
  if (!is_utf8(cell)) std::ranges::replace_if(cell, [](unsigned char byte) { return byte >= 0x80; }, '?');
  return fmt::format("{}, line {}, {}: {}", layout_->file, records_.line(row),
                     layout_->has_header ? "column " + quote(name) : name, quote(cell));
}

}  // namespace flatnet
