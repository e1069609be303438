#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "flatnet/tensor.hpp"
#include "formats/records.hpp"

namespace flatnet {

/// What a user may settle when a file is ambiguous.
struct TableOptions {
  std::optional<bool> header{};
  std::optional<char> delimiter{};
  std::optional<char> decimal{};
};

/// A CSV file as people save it: any common delimiter and decimal mark, with or without a header or a title.
class Table {
 public:
  /// `file` is the name for messages.
  Table(std::string_view text, std::string file, const TableOptions& options = {});

  [[nodiscard]] const std::string& file() const { return file_; }
  [[nodiscard]] std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] std::size_t columns() const { return names_.size(); }
  [[nodiscard]] char delimiter() const { return delimiter_; }
  [[nodiscard]] bool has_header() const { return has_header_; }
  /// A column without a name is "column N", counted from 1.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  [[nodiscard]] std::string_view text(std::size_t row, std::size_t column) const {
    return records_.field(rows_[row], first_column_ + column);
  }
  [[nodiscard]] std::optional<double> number(std::size_t row, std::size_t column) const;
  /// Whether the cell is empty or says so, as NA does.
  [[nodiscard]] bool is_missing(std::size_t row, std::size_t column) const;

  /// These columns on the host. Throws at a cell that is no number of the type, or, if `finite`, is NaN or
  /// infinite.
  [[nodiscard]] Tensor numbers(std::span<const std::size_t> columns, DType type, bool finite) const;

  /// Throws an error that names the cell.
  [[noreturn]] void reject(std::size_t row, std::size_t column, const std::string& cause) const;

 private:
  struct Decimal {
    char mark;
    std::optional<std::size_t> doubtful_row{};  ///< Of a number that reads both ways, if nothing settles it.
  };

  void find_rows(std::size_t width, const TableOptions& options);
  [[nodiscard]] bool is_header(std::size_t record, std::size_t width) const;
  void find_columns(std::size_t width, const Records& source, std::size_t header);
  /// The mark is 0 if no cell of the column settles it.
  [[nodiscard]] Decimal own_decimal(std::size_t column) const;
  void find_decimals();

  std::string file_;
  char delimiter_;
  Records records_;
  std::vector<Decimal> decimals_;
  std::vector<std::size_t> rows_;
  std::size_t first_column_ = 0;
  std::vector<std::string> names_;
  bool has_header_ = false;
};

}  // namespace flatnet
