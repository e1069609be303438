#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/matrix.hpp"
#include "formats/table.hpp"

namespace flatnet::cli {

using Columns = std::vector<std::size_t>;

/// A distinct value of a column.
struct Tally {
  std::string label;
  std::size_t count;
  std::size_t first_row;
};

std::vector<std::string> labels_of(const std::vector<Tally>& tallies);

/// One tally for each label: numbers in their order, then words in theirs.
std::vector<Tally> merged(const std::vector<Tally>& tallies);

/// Whether inputs with so many non-zeros are wide and mostly 0.
inline bool is_worth_keeping_sparse(Extent inputs, std::size_t non_zeros) {
  return inputs.columns > 256 && 8 * non_zeros < inputs.size();
}

/// Consecutive rows of a table or of an array. They do not depend on their file.
class Block {
 public:
  explicit Block(TableRows table) : table_(std::move(table)) {}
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

  [[nodiscard]] std::size_t rows() const { return table_ ? table_->rows() : values_.rows(); }
  [[nodiscard]] const TableRows* table() const { return table_ ? &*table_ : nullptr; }
  /// The element type that loses nothing.
  [[nodiscard]] DType exact_type() const { return table_ ? DType::f64 : values_.type(); }

  /// Throws at a cell that is no number of the type, or, if `finite`, is NaN or infinite.
  [[nodiscard]] Tensor numbers(const Columns& columns, DType type, bool finite) const;
  /// A cell as a class or a category. Throws if it is empty.
  [[nodiscard]] std::string label(std::size_t row, std::size_t column) const;
  /// A column's labels, as `merged` sorts them. Stops once it has more than `most`.
  [[nodiscard]] std::vector<Tally> tally(std::size_t column, std::size_t most) const;
  /// Throws an error that names the cell.
  [[noreturn]] void reject(std::size_t row, std::size_t column, const std::string& cause) const;

 private:
  [[nodiscard]] double value(std::size_t row, std::size_t column) const;

  [[nodiscard]] Tensor non_zeros(DType type, bool finite) const;
  void check_number(std::size_t row, std::size_t column, bool finite) const;

  std::optional<TableRows> table_;
  Tensor sparse_;
  Tensor values_;
  Matrix matrix_;
  std::string file_;
  std::size_t first_row_ = 0;
};

}  // namespace flatnet::cli
