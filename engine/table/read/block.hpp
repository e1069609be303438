// A block gives one view of some rows' cells, whether they come from a text file, an array or a `Table`.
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

/// Whether the inputs are wide and mostly 0, so that sparse rows suit them.
inline bool is_worth_keeping_sparse(Extent inputs, std::size_t non_zeros) {
  return inputs.columns > 256 && 8 * non_zeros < inputs.size();
}

/// A block of a `Table` refers to that table, which must outlive the block.
class FLATNET_INTERNAL Block {
 public:
  explicit Block(CsvRows rows) : lines_(std::make_shared<CsvRows>(std::move(rows))) {}
  /// `decimal` is the decimal mark in the frame's text.
  Block(const Table& frame, Range rows, char decimal = '.');
  /// `first_row` is the row of the file at which `values` start, for messages.
  Block(Tensor values, std::string file, std::size_t first_row)
      : values_(std::move(values)),
        matrix_(values_.matrix()),
        file_(std::move(file)),
        first_row_(first_row) {}
  /// The columns of `sparse` come before those of `values`. `numbers` can only give the sparse columns all
  /// together.
  Block(Tensor sparse, Tensor values, std::string file, std::size_t first_row)
      : Block(std::move(values), std::move(file), first_row) {
    sparse_ = std::move(sparse);
  }

  [[nodiscard]] std::size_t rows() const {
    return lines_ ? lines_->rows() : frame_ != nullptr ? frame_rows_.size() : values_.rows();
  }
  [[nodiscard]] bool is_array() const { return values_.defined(); }
  /// Returns the memory that the block holds, not counting sparse columns.
  [[nodiscard]] std::size_t bytes() const;
  /// Returns the element type that holds every cell without rounding.
  [[nodiscard]] DType exact_type() const { return is_array() ? values_.type() : DType::f64; }
  [[nodiscard]] Block only(std::span<const std::int64_t> rows) const;

  [[nodiscard]] Table::Type type(std::size_t column) const {
    return frame_ != nullptr ? frame_->columns()[column].type : Table::Type::unknown;
  }
  /// Returns a cell's text, or nothing if the cell is stored as a number.
  [[nodiscard]] std::optional<std::string_view> text(std::size_t row, std::size_t column) const {
    if (lines_) return lines_->text(row, column);
    if (frame_ == nullptr || frame_->columns()[column].places.empty()) return std::nullopt;
    const Table::Column& own = frame_->columns()[column];
    return own.texts[static_cast<std::size_t>(own.places[frame_rows_[row]])];
  }
  /// Returns a cell's number, if it has one. Call `check_decimal` before relying on the result.
  [[nodiscard]] std::optional<double> number(std::size_t row, std::size_t column) const;
  /// Like `number`, but it also reads a number with a unit word, such as 12 km. If a decimal comma is
  /// `expected`, a frame's text is read with one where that is possible.
  [[nodiscard]] std::optional<double> amount(std::size_t row, std::size_t column,
                                             bool expected = false) const;
  /// The fast path of `number`, for a cell that is stored as a number or written as C++ writes one. Returns
  /// NaN for any other cell.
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
  /// Returns a cell's number. Throws if it has none, if it overflows `type`, or if it is NaN or infinite
  /// although it must be `finite`.
  [[nodiscard]] double checked_number(std::size_t row, std::size_t column, DType type, bool finite) const;
  /// Returns whole columns as a tensor, with the checks of `checked_number`.
  [[nodiscard]] Tensor numbers(const Columns& columns, DType type, bool finite) const;
  /// Returns a cell as the name of a class or a category. The name is empty for an empty cell and for a
  /// stored NaN.
  [[nodiscard]] std::string label(std::size_t row, std::size_t column) const;

  /// Returns each possible reading of a cell as a date, a time of day or a time span. The cell may be stored
  /// as a number, such as 20240131.
  [[nodiscard]] std::vector<Time> times(std::size_t row, std::size_t column, const std::string& format) const;

  /// Returns the cell's place and content, as the start of a message.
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

/// Whether the value is safely within float32's range. It is false for NaN.
inline bool fits_float32(double value) { return std::abs(value) < 1e38; }

inline constexpr const char* missing_value = "is a missing value; fill it in or remove the row";

}  // namespace flatnet::table
