// Small helpers that the whole engine uses: arithmetic on sizes, element types, and sizes as text.
#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

#include "flatnet/types.hpp"

namespace flatnet {

/// An index that refers to nothing: no value, slot, layer or weight.
inline constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

/// Joins a function for each alternative of a variant, so that `std::visit` does not compile if one is
/// missing.
template <class... Functions>
struct Overloaded : Functions... {
  using Functions::operator()...;
};
template <class... Functions>
Overloaded(Functions...) -> Overloaded<Functions...>;

constexpr std::size_t ceil_div(std::size_t value, std::size_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

constexpr std::size_t round_up(std::size_t value, std::size_t step) { return ceil_div(value, step) * step; }

/// Returns the product, or the largest size if it overflows, so that a comparison with a limit is safe.
constexpr std::size_t saturating_product(std::initializer_list<std::size_t> factors) {
  std::size_t product = 1;
  for (const std::size_t factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product)) product = std::numeric_limits<std::size_t>::max();
  }
  return product;
}

constexpr std::size_t size_of(DType type) { return type == DType::f32 ? 4 : 8; }

template <class T>
inline constexpr DType dtype_of = std::is_same_v<T, float>    ? DType::f32
                                  : std::is_same_v<T, double> ? DType::f64
                                                              : DType::i64;

/// Calls `function` with a float or a double, as `type` says. Only the argument's type matters.
template <class Function>
decltype(auto) with_real(DType type, const Function& function) {
  if (type == DType::f32) return function(float{});
  return function(double{});
}

constexpr std::string_view to_string(DType type) {
  if (type == DType::i64) return "int64";
  return type == DType::f32 ? "float32" : "float64";
}

inline std::string to_string(Extent extent) { return fmt::format("{}x{}", extent.rows, extent.columns); }

inline std::string to_string(Shape shape) {
  if (shape.steps > 0) return fmt::format("{} steps of {}", shape.steps, to_string(shape.step()));
  if (shape.height == 1 && shape.width == 1) return fmt::format("{}", shape.channels);
  return fmt::format("{}x{}x{}", shape.channels, shape.height, shape.width);
}

inline std::string bytes_text(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit < 3; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}iB", value, "KMGT"[unit]);
}

}  // namespace flatnet
