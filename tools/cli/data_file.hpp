#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/idx.hpp"
#include "formats/table.hpp"

namespace flatnet::cli {

using Columns = std::vector<std::size_t>;

/// A table or an IDX array, seen as rows of named columns.
class DataFile {
 public:
  DataFile(const std::string& path, const TableOptions& options, DType type);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Table* table() const { return table_ ? &*table_ : nullptr; }
  [[nodiscard]] bool has_header() const { return table_ && table_->has_header(); }
  [[nodiscard]] std::size_t rows() const { return table_ ? table_->rows() : array_.values.rows(); }
  [[nodiscard]] std::size_t columns() const { return table_ ? table_->columns() : array_.values.columns(); }
  /// An IDX file's images; flat for a table.
  [[nodiscard]] Shape shape() const { return array_.shape; }
  /// Whether it is an IDX file of one whole number a row.
  [[nodiscard]] bool is_label_array() const { return !table_ && array_.whole_numbers && columns() == 1; }

  /// Every column but these.
  [[nodiscard]] Columns all_but(const Columns& left_out) const;
  /// The columns in a list of names, numbers from 1 and ranges. `option` is its name for messages.
  [[nodiscard]] Columns listed(const std::string& list, const char* option) const;
  /// The columns with these names. Throws if one is missing or not unique.
  [[nodiscard]] Columns named(const std::vector<std::string>& names) const;
  /// Empty for an IDX file.
  [[nodiscard]] std::vector<std::string> names_of(const Columns& columns) const;

  [[nodiscard]] Tensor numbers(const Columns& columns, DType type, bool finite) const;
  /// Each row's text in one column. A number is spelled one way, so 1.0 and 1 are one class.
  [[nodiscard]] std::vector<std::string> labels(std::size_t column) const;
  /// Throws an error that names the cell.
  [[noreturn]] void reject(std::size_t row, std::size_t column, const std::string& cause) const;

 private:
  std::string name_;

  std::optional<Table> table_;
  IdxArray array_;
};

}  // namespace flatnet::cli
