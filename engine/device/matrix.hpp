// `Matrix` is the engine's view of rows on any device. Unlike a `Tensor`, it does not own its memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "flatnet/types.hpp"

namespace flatnet {

class Backend;

/// What is known of an OpenCL buffer that the caller made.
struct CallersBuffer {
  const void* whole = nullptr;  ///< The buffer that it is part of, or null if it lies in the host's memory.
  std::uintptr_t start = 0;     ///< The offset of its first byte in `whole`, or its address on the host.
  bool readable = true;         ///< These two restrict only kernels, and not copies.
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
  /// Set only for sparse rows. The matrix itself then has two int64 for each row, which say where the row
  /// starts and ends among the non-zeros.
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

/// The non-zeros of sparse rows, as two contiguous vectors on the rows' back end.
struct NonZeros {
  Matrix columns;  ///< They are int32, but are labelled float32, which has the same size.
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

/// Returns a view of the bytes of a contiguous matrix on the host.
std::string_view byte_view(const Matrix& matrix);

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
/// Whether two matrices are the very same elements, so that an element-wise pass may read one and write the
/// other.
bool same_view(const Matrix& a, const Matrix& b);

}  // namespace flatnet
