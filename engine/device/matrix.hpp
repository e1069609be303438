#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "flatnet/types.hpp"

namespace flatnet {

class Backend;

/// What is known of an OpenCL buffer that the caller made.
struct CallersBuffer {
  const void* whole = nullptr;  ///< The buffer that it is part of, or null if it lies in the host's memory.
  std::uintptr_t start = 0;     ///< Its first byte in that.
  bool readable = true;         ///< By kernels. Copies may read and write any buffer.
  bool writable = true;
};

struct NonZeros;

/// Rows in a back end's memory, which something else keeps alive.
struct Matrix {
  Backend* backend = nullptr;
  void* memory = nullptr;  ///< An address on the host, a `cl_mem` on OpenCL.
  DType type = DType::f32;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = 0;
  std::size_t offset = 0;
  const CallersBuffer* callers = nullptr;
  /// Of sparse rows. The matrix itself then has, as two int64, where each row starts and ends among these.
  const NonZeros* non_zeros = nullptr;

  explicit operator bool() const { return backend != nullptr; }
  [[nodiscard]] Extent extent() const { return {rows, columns}; }
  [[nodiscard]] std::size_t size() const { return rows * columns; }
  [[nodiscard]] bool contiguous() const { return rows <= 1 || stride == columns; }

  [[nodiscard]] Matrix row_range(std::size_t start, std::size_t count) const {
    return *this ? Matrix{backend, memory,   type, count, columns, stride, offset + start * stride,
                          callers, non_zeros}
                 : *this;
  }
  [[nodiscard]] Matrix column_range(std::size_t start, std::size_t count) const {
    return *this ? Matrix{backend, memory, type, rows, count, stride, offset + start, callers} : *this;
  }
  /// The same contiguous memory with another extent.
  [[nodiscard]] Matrix reshaped(std::size_t new_rows, std::size_t new_columns) const {
    return {backend, memory, type, new_rows, new_columns, new_columns, offset, callers};
  }

  /// On the host only.
  template <class T>
  [[nodiscard]] T* row(std::size_t index = 0) const {
    return memory == nullptr ? nullptr : static_cast<T*>(memory) + offset + index * stride;
  }
};

/// What sparse rows hold, as two contiguous rows on their back end.
struct NonZeros {
  Matrix columns;  ///< They are int32, and go by the type of that size, float32.
  Matrix values;
  std::size_t longest_row = 0;
};

/// Memory that grows to the largest size asked of it. Growing, or moving to another back end, loses its
/// contents.
class Buffer {
 public:
  Matrix matrix(Backend& backend, DType type, std::size_t rows, std::size_t columns);

 private:
  std::shared_ptr<void> memory_;
  const Backend* backend_ = nullptr;
  std::size_t bytes_ = 0;
};

/// A matrix over the caller's own contiguous memory.
Matrix host_matrix(const void* values, DType type, Extent extent);

/// Copies between matrices of one extent and type on any two back ends.
void copy(const Matrix& from, const Matrix& to);
/// Copies the rows that `rows` lists, in that order.
void gather(const Matrix& from, std::span<const std::int64_t> rows, const Matrix& to);
/// Copies doubles into a matrix of any real type on any device.
void upload(std::span<const double> values, const Matrix& to);
std::vector<double> download(const Matrix& from);

/// Both throw if a kernel may not do that with the caller's buffer, where the result would be undefined.
void check_readable(const Matrix& matrix);
void check_writable(const Matrix& matrix);

/// Whether two matrices may share an element.
bool overlap(const Matrix& a, const Matrix& b);
/// Whether they are the very same elements, so that a cell-wise pass may read one and write the other.
bool same_view(const Matrix& a, const Matrix& b);

}  // namespace flatnet
