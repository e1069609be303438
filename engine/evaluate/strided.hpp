// Converts between a caller's strided arrays and the engine's layout, which is row after row in the network's
// precision.
#pragma once

#include <functional>
#include <span>

#include "device/matrix.hpp"
#include "flatnet/strided.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

/// No memory is larger. A negative count in C makes an array that is.
inline constexpr std::size_t most_array_bytes = std::size_t{1} << 48;

/// What one evaluation reads and writes. The Jacobian may be left out.
struct StridedRows {
  Strided inputs;
  Strided outputs;
  Strided jacobian;

  /// Throws unless the arrays suit a network with these numbers of inputs and outputs.
  void check(std::size_t input_count, std::size_t output_count) const;
};

/// Throws unless the array has this shape, a real type and plausible addresses. `role` names it in the
/// message.
void check_array(const char* role, const Strided& array, const std::array<std::size_t, 3>& shape);
/// Checks as `check_array` does, and also that no two elements share memory.
void check_result(const char* role, const Strided& array, const std::array<std::size_t, 3>& shape);

/// Returns a matrix over the array's own memory, or an empty matrix if the layout or the type is another.
Matrix matrix_over(const Strided& array, DType type);
/// Whether the address ranges that the two arrays span overlap.
bool may_overlap(const Strided& a, const Strided& b);
/// The same test for contiguous values. It is quick enough for a call with one row.
template <class T>
bool may_overlap(std::span<const T> a, std::span<const T> b) {
  const std::less<const T*> before;
  return before(a.data(), b.data() + b.size()) && before(b.data(), a.data() + a.size());
}

/// These two convert between a contiguous matrix and as many rows of the array, starting at row `first`.
void read_rows(const Strided& from, std::size_t first, const Matrix& to);
void write_rows(const Matrix& from, const Strided& to, std::size_t first);

/// Returns a host tensor over the array's own memory if its layout allows, and otherwise a copy.
Tensor tensor_of(const Strided& array, DType type);

}  // namespace flatnet
