// Reads a CSV file a block of rows at a time, and works out the decimal mark of each column.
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

/// Consecutive rows of a CSV file, as text. They stay valid without their reader.
class CsvRows {
 public:
  [[nodiscard]] std::size_t rows() const { return records_.size(); }
  [[nodiscard]] std::string_view text(std::size_t row, std::size_t column) const {
    return records_.field(row, layout_->first_column + column);
  }
  [[nodiscard]] std::size_t bytes() const { return records_.bytes(); }
  /// Returns the cell's number, if it has one. A column that is in doubt is read with a decimal point.
  [[nodiscard]] std::optional<double> number(std::size_t row, std::size_t column) const;
  [[nodiscard]] bool has_decimal_comma(std::size_t column) const { return decimals_[column].mark == ','; }
  /// Whether the column's numbers could have either decimal mark. `check_decimal` then throws.
  [[nodiscard]] bool is_in_doubt(std::size_t column) const {
    return decimals_[column].doubtful_row.has_value();
  }
  /// Throws if the column is in doubt. If a decimal comma is `expected`, it also throws if only the delimiter
  /// suggests a point.
  void check_decimal(std::size_t column, bool expected = false) const;
  /// Whether some column has a decimal comma, and this one has no decimal point.
  [[nodiscard]] bool suggests_decimal_comma(std::size_t column) const {
    return decimals_[column].mark != '.' && has_commas_;
  }
  /// Returns a copy of the listed rows.
  [[nodiscard]] CsvRows only(std::span<const std::int64_t> rows) const;
  /// Returns the cell's file, line, column and text, to start a message with.
  [[nodiscard]] std::string describe(std::size_t row, std::size_t column) const;

 private:
  friend class CsvReader;

  struct Decimal {
    char mark = 0;  ///< 0 while no cell has had one.
    /// A row with a number such as 1,234, if nothing settles its meaning.
    std::optional<std::size_t> doubtful_row{};
    /// A row with such a number, if only the delimiter settles its meaning.
    std::optional<std::size_t> guessed_row{};
  };

  /// Returns what the column's own cells show of its mark.
  [[nodiscard]] Decimal own_decimal(std::size_t column) const;
  /// Finds the mark of each column whose entry in `marks` is 0, and records it there for later blocks.
  void find_decimals(std::vector<char>& marks);

  std::shared_ptr<const CsvLayout> layout_;
  Records records_;
  std::vector<Decimal> decimals_;
  bool has_commas_ = false;
};

/// Reads CSV as people save it: any common delimiter and decimal mark, with or without a header or a title.
class CsvReader {
 public:
  explicit CsvReader(FileReader file, const CsvOptions& options = {});

  [[nodiscard]] const CsvLayout& layout() const { return *layout_; }
  /// Returns the next `most` rows, or fewer if the file ends first.
  CsvRows next(std::size_t most);
  /// Returns the lines so far that could have been read in another way.
  [[nodiscard]] DoubtfulLines doubtful() const;

 private:
  Records next_records(std::size_t most);

  TextReader text_;
  std::shared_ptr<const CsvLayout> layout_;
  RecordParser parser_;
  std::vector<char> decimal_marks_;
  bool skip_empty_rows_;
  std::size_t last_rows_ = 0;  ///< These two are the size of the last block, if more may follow.
  std::size_t last_bytes_ = 0;
  bool answers_rows_;
};

}  // namespace flatnet
