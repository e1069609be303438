#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/csv_layout.hpp"
#include "formats/text.hpp"

namespace flatnet {

/// Consecutive rows of a table, as text. They do not depend on their reader.
class CsvRows {
 public:
  [[nodiscard]] std::size_t rows() const { return records_.size(); }
  [[nodiscard]] std::string_view text(std::size_t row, std::size_t column) const {
    return records_.field(row, layout_->first_column + column);
  }
  [[nodiscard]] std::size_t bytes() const { return records_.bytes(); }
  /// With a decimal point, if the column is in doubt.
  [[nodiscard]] std::optional<double> number(std::size_t row, std::size_t column) const;
  [[nodiscard]] bool has_decimal_comma(std::size_t column) const { return decimals_[column].mark == ','; }
  /// Whether the column's numbers could have either decimal mark. `check_decimal` then throws.
  [[nodiscard]] bool is_in_doubt(std::size_t column) const {
    return decimals_[column].doubtful_row.has_value();
  }
  /// If a comma is `expected`, it also throws where nothing but the delimiter speaks for a point.
  void check_decimal(std::size_t column, bool expected = false) const;
  /// The same as `has_decimal_comma`, but a column without any mark follows the others.
  [[nodiscard]] bool suggests_decimal_comma(std::size_t column) const {
    return decimals_[column].mark != '.' && has_commas_;
  }
  /// A copy of these rows.
  [[nodiscard]] CsvRows only(std::span<const std::int64_t> rows) const;
  /// The cell's place and text, to start a message with.
  [[nodiscard]] std::string describe(std::size_t row, std::size_t column) const;

 private:
  friend class CsvReader;

  struct Decimal {
    char mark = 0;                              ///< 0 while no cell has had one.
    std::optional<std::size_t> doubtful_row{};  ///< Of a number that reads both ways, if nothing settles it.
    std::optional<std::size_t> guessed_row{};   ///< Of such a number, if only the delimiter does.
  };

  [[nodiscard]] Decimal own_decimal(std::size_t column) const;
  /// Settles the columns that `marks` leaves open, there too.
  void find_decimals(std::vector<char>& marks);

  std::shared_ptr<const CsvLayout> layout_;
  Records records_;
  std::vector<Decimal> decimals_;
  bool has_commas_ = false;
};

/// A CSV file as people save it: any common delimiter and decimal mark, with or without a header or a title.
class CsvReader {
 public:
  explicit CsvReader(FileReader file, const CsvOptions& options = {});

  [[nodiscard]] const CsvLayout& layout() const { return *layout_; }
  /// The next rows: `most` of them, unless the file ends first.
  CsvRows next(std::size_t most);
  /// Of the lines so far.
  [[nodiscard]] DoubtfulLines doubtful() const;

 private:
  Records next_records(std::size_t most);

  TextReader text_;
  std::shared_ptr<const CsvLayout> layout_;
  RecordParser parser_;
  std::vector<char> decimal_marks_;
  bool skip_empty_rows_;
  bool answers_rows_;
};

}  // namespace flatnet
