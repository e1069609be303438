#pragma once

#include <charconv>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/matrix.hpp"
#include "flatnet/table.hpp"
#include "formats/csv.hpp"
#include "formats/dates.hpp"

namespace flatnet::table {

using Columns = std::vector<std::size_t>;

/// Whether inputs with so many non-zeros are wide and mostly 0.
inline bool is_worth_keeping_sparse(Extent inputs, std::size_t non_zeros) {
  return inputs.columns > 256 && 8 * non_zeros < inputs.size();
}

/// Some rows of a file of text, of an array, or of a `Table`, which must outlive them.
class Block {
 public:
  explicit Block(CsvRows rows) : lines_(std::make_shared<CsvRows>(std::move(rows))) {}
  /// `decimal` is the mark in the frame's text.
  Block(const Table& frame, Range rows, char decimal = '.');
  /// `first_row` is the place of `values` in the file, for messages.
  Block(Tensor values, std::string file, std::size_t first_row)
      : values_(std::move(values)),
        matrix_(values_.matrix()),
        file_(std::move(file)),
        first_row_(first_row) {}
  /// The columns of `sparse` come before those of `values`, and can only be taken all together.
  Block(Tensor sparse, Tensor values, std::string file, std::size_t first_row)
      : Block(std::move(values), std::move(file), first_row) {
    sparse_ = std::move(sparse);
  }

  [[nodiscard]] std::size_t rows() const {
    return lines_ ? lines_->rows() : frame_ != nullptr ? frame_rows_.size() : values_.rows();
  }
  [[nodiscard]] bool is_array() const { return values_.defined(); }
  /// The memory that it holds, apart from any non-zeros.
  [[nodiscard]] std::size_t bytes() const;
  /// The element type that loses nothing.
  [[nodiscard]] DType exact_type() const { return is_array() ? values_.type() : DType::f64; }
  [[nodiscard]] Block only(std::span<const std::int64_t> rows) const;

  [[nodiscard]] Table::Type type(std::size_t column) const {
    return frame_ != nullptr ? frame_->columns()[column].type : Table::Type::unknown;
  }
  /// Nothing for a cell that is held as a number.
  [[nodiscard]] std::optional<std::string_view> text(std::size_t row, std::size_t column) const {
    if (lines_) return lines_->text(row, column);
    if (frame_ == nullptr || frame_->columns()[column].places.empty()) return std::nullopt;
    const Table::Column& own = frame_->columns()[column];
    return own.texts[static_cast<std::size_t>(own.places[frame_rows_[row]])];
  }
  /// Call `check_decimal` before relying on it.
  [[nodiscard]] std::optional<double> number(std::size_t row, std::size_t column) const;
  /// The same, but it also reads a number with a unit word, such as 12 km.
  /// If a decimal comma is `expected`, a frame's text is read with one where it can be.
  [[nodiscard]] std::optional<double> amount(std::size_t row, std::size_t column,
                                             bool expected = false) const;
  /// The same, but quicker, for a number that is held as one or written as C++ writes it. Otherwise NaN.
  [[nodiscard]] double plain_number(std::size_t row, std::size_t column) const {
    if (frame_ != nullptr) {
      const Table::Column& own = frame_->columns()[column];
      return own.places.empty() ? own.numbers[frame_rows_[row]] : NAN;
    }
    if (!lines_) return number(row, column).value_or(NAN);
    const std::string_view cell = lines_->text(row, column);
    double value = 0;
    const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
    return error == std::errc() && end == cell.data() + cell.size() && !lines_->has_decimal_comma(column)
               ? value
               : NAN;
  }
  /// Throws if the column's numbers could have either decimal mark.
  void check_decimal(std::size_t column, bool expects_comma = false) const {
    if (lines_) lines_->check_decimal(column, expects_comma);
  }
  [[nodiscard]] bool suggests_decimal_comma(std::size_t column) const {
    return lines_ ? lines_->suggests_decimal_comma(column) : frame_decimal_ == ',';
  }
  /// Throws at a cell that is no number of the type, or, if `finite`, is NaN or infinite.
  [[nodiscard]] double checked_number(std::size_t row, std::size_t column, DType type, bool finite) const;
  /// The same for whole columns.
  [[nodiscard]] Tensor numbers(const Columns& columns, DType type, bool finite) const;
  /// A cell as a class or a category. It is empty for an empty cell, and for one that is held as NaN.
  [[nodiscard]] std::string label(std::size_t row, std::size_t column) const;

  /// The ways to read a cell as a date, a time of day or a span. It may be held as a number, as 20240131.
  [[nodiscard]] std::vector<Time> times(std::size_t row, std::size_t column, const std::string& format) const;

  /// The cell's place and content, to start a message with.
  [[nodiscard]] std::string describe(std::size_t row, std::size_t column) const;
  [[noreturn]] void reject(std::size_t row, std::size_t column, const std::string& cause) const;

 private:
  [[nodiscard]] Tensor non_zeros(DType type, bool finite) const;

  std::shared_ptr<const CsvRows> lines_;
  const Table* frame_ = nullptr;
  std::vector<std::size_t> frame_rows_;
  char frame_decimal_ = '.';
  Tensor sparse_;
  Tensor values_;
  Matrix matrix_;
  std::string file_;
  std::size_t first_row_ = 0;
};

/// False for NaN too.
inline bool fits_float32(double value) { return std::abs(value) < 1e38; }

inline constexpr const char* missing_value = "is a missing value; fill it in or remove the row";

}  // namespace flatnet::table
