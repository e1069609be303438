// Describes an array in the caller's own memory, so that flatnet can read or write it in any layout.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>

#include "flatnet/types.hpp"

namespace flatnet {

/// The caller's own numbers in host memory, in any layout: a column-major matrix, every other row of one, or
/// a field of an array of structures.
struct Strided {
  void* data = nullptr;  ///< The element whose indexes are all 0.
  DType type = DType::f32;
  std::array<std::size_t, 3> shape{};       ///< Rows, columns and 1. A Jacobian has rows, outputs and inputs.
  std::array<std::ptrdiff_t, 3> strides{};  ///< In bytes, of either sign.

  /// Contiguous values, with the last index changing fastest.
  template <class T>
    requires(std::is_same_v<T, float> || std::is_same_v<T, double>)
  static Strided over(const T* values, std::size_t rows, std::size_t columns, std::size_t depth = 1) {
    const auto bytes = [](std::size_t count) { return static_cast<std::ptrdiff_t>(count * sizeof(T)); };
    return {const_cast<T*>(values),
            std::is_same_v<T, float> ? DType::f32 : DType::f64,
            {rows, columns, depth},
            {bytes(columns * depth), bytes(depth), bytes(1)}};
  }

  /// False for `Strided{}`, which stands for no array.
  [[nodiscard]] bool defined() const { return data != nullptr || shape != decltype(shape){}; }
  [[nodiscard]] std::size_t rows() const { return shape[0]; }
  /// The values in a row.
  [[nodiscard]] std::size_t width() const { return shape[1] * shape[2]; }
};

}  // namespace flatnet
