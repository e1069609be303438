#pragma once

#include <functional>
#include <span>

#include "device/matrix.hpp"
#include "flatnet/strided.hpp"
#include "flatnet/tensor.hpp"

/// Between a caller's layout and the engine's, which is row after row in the network's precision.
namespace flatnet {

/// What one evaluation reads and writes. The Jacobian may be left out.
struct StridedRows {
  Strided inputs;
  Strided outputs;
  Strided jacobian;

  /// Throws unless they suit a network of so many inputs and outputs.
  void check(std::size_t input_count, std::size_t output_count) const;
};

/// Throws unless it has this shape and addresses to go with it. `role` says what it is.
void check_array(const char* role, const Strided& array, const std::array<std::size_t, 3>& shape);
/// Besides, each cell of a result needs a place of its own.
void check_result(const char* role, const Strided& array, const std::array<std::size_t, 3>& shape);

/// The same memory as a matrix of this type, if it is one. Otherwise the matrix is empty.
Matrix matrix_over(const Strided& array, DType type);
/// Whether the stretches of memory that they span have a byte in common.
bool may_overlap(const Strided& a, const Strided& b);
/// The same for contiguous values, in the little time that a single row allows.
template <class T>
bool may_overlap(std::span<const T> a, std::span<const T> b) {
  const std::less<const T*> before;
  return before(a.data(), b.data() + b.size()) && before(b.data(), a.data() + a.size());
}

/// These convert as many rows as the contiguous matrix has, from the row `first` of the array.
void read_rows(const Strided& from, std::size_t first, const Matrix& to);
void write_rows(const Matrix& from, const Strided& to, std::size_t first);

/// A host tensor over the same memory where that can be, and otherwise a copy.
Tensor tensor_of(const Strided& array, DType type);

}  // namespace flatnet
