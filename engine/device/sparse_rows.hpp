// Stores sparse rows on any back end, and reads them on the host.
#pragma once

#include "device/matrix.hpp"

namespace flatnet {

/// The memory of some sparse rows.
class SparseRows {
 public:
  SparseRows() = default;
  SparseRows(const SparseRows&) = delete;
  SparseRows& operator=(const SparseRows&) = delete;

  /// Allocates rows for the caller to fill in. `Matrix::non_zeros` describes the result's layout.
  Matrix allocate(Backend& backend, DType type, std::size_t rows, std::size_t non_zeros,
                  std::size_t longest_row);
  /// Returns a copy of these rows, with only their own non-zeros, on this back end and in this type.
  Matrix copy_of(const Matrix& rows, Backend& backend, DType type);

 private:
  Buffer spans_;
  Buffer columns_;
  Buffer values_;
  NonZeros non_zeros_;
};

/// One of the host's sparse rows.
template <class T>
struct SparseRow {
  SparseRow(const Matrix& rows, std::size_t row) {
    const std::int64_t* const span = rows.row<std::int64_t>(row);
    columns = rows.non_zeros->columns.row<std::int32_t>() + span[0];
    values = rows.non_zeros->values.row<T>() + span[0];
    count = static_cast<std::size_t>(span[1] - span[0]);
  }

  /// Adds this row to a dense row. A column may appear more than once.
  void add_to(T* dense) const {
    for (std::size_t k = 0; k < count; ++k) dense[columns[k]] += values[k];
  }

  const std::int32_t* columns;
  const T* values;
  std::size_t count;
};

}  // namespace flatnet
