// Constant tensors, and the operations with which an import folds nodes whose inputs are all constant.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>
#include "flatnet/flat_network.hpp"
#include "flatnet/origin.hpp"

namespace flatnet::onnx {

using Dims = std::vector<std::size_t>;
using Integers = std::vector<std::int64_t>;

enum class Type : std::uint8_t { f32, f64, integer, boolean, text, other };

/// Some of ONNX's codes for element types.
inline constexpr std::int64_t float32_code = 1, int64_code = 7, float64_code = 11;

/// Returns the type that one of ONNX's codes stands for.
Type type_of(std::int64_t code);

/// A tensor that is known before any row is: a weight, an attribute or a piece of shape arithmetic.
struct Constant {
  Type type = Type::integer;
  Dims dims{};
  std::vector<double> values{};
  std::vector<std::string> texts{};  ///< The text of strings, and of integers that a double cannot hold.
  std::vector<bool> by_rows{};       ///< Empty, or whether each value is to be multiplied by the batch size.
  bool per_row = false;              ///< The constant is repeated for each row, along the batch axis.
  std::int64_t code = 0;             ///< ONNX's code for the type, if the file or a cast gave one.
  std::vector<bool> plus_row{};      ///< Empty, or whether each value is to have its row's index added.
  TensorOrigin
      origin{};  ///< Set while this is still one of the file's tensors, perhaps transposed or sliced.

  [[nodiscard]] bool numbers_rows(std::size_t index) const { return !plus_row.empty() && plus_row[index]; }
  [[nodiscard]] bool counts_rows(std::size_t index) const { return !by_rows.empty() && by_rows[index]; }
  /// Throws if the values are strings, or depend on the batch size or on a row's index.
  void require_known() const;
  [[nodiscard]] std::int64_t integer(std::size_t index) const;
  [[nodiscard]] Integers integers() const;
};

Constant scalar(double value, Type type);
Constant list(std::vector<double> values, Type type = Type::integer);
Constant text(std::string value);
/// Returns the same values with other dims, which the caller has checked.
Constant reshaped(Constant source, Dims dims);
Dims stored_dims(const TensorOrigin& origin);
/// Returns the origin of `length` neighbouring places along an axis of a tensor as it is stored. It is empty
/// if the tensor is already a slice along another axis.
TensorOrigin sliced(TensorOrigin origin, std::size_t stored_axis, std::size_t start, std::size_t length);
/// Whether there are places, and each is the one after that before it.
bool is_run(const Dims& places);
/// Whether there are values, and all of them are equal. NaN equals nothing.
bool is_uniform(const std::vector<double>& values);
/// Whether the values are some zeros, and otherwise only ones or numbers far below 0. A new parameter may be
/// all zeros or all ones.
bool looks_like_mask(const std::vector<double>& values);

/// Bounds the memory and the time of an import by the size of its files.
class Budget {
 public:
  /// Allows more work for values that have been read from a file.
  void earn(std::size_t values) { left_ += 8 * values; }
  /// Returns `values`, or throws if too few are left.
  std::size_t spend(std::size_t values);

 private:
  std::size_t left_ = std::size_t{1} << 24;
};

/// Returns the number of elements. Throws if that or the rank is past its limit.
std::size_t count(std::span<const std::size_t> dims);
std::string dims_text(const Dims& dims);
/// Returns 0, 1, ..., size - 1.
Dims in_order(std::size_t size);
/// Adds leading axes of length 1 until the dims have at least this rank.
Dims with_rank(Dims dims, std::size_t rank);
/// Moves the batch axis of one row's dims to the front. If it is 1 long, no value changes its place.
Dims with_rows_first(Dims dims, std::size_t axis);
/// Returns the lengths of these axes, in their order.
Dims permuted(const Dims& dims, const Dims& axes);
Dims broadcast_dims(const Dims& a, const Dims& b);

/// Returns, for each element of the shape `to`, the index of the element of `from` that is broadcast to it.
std::vector<std::uint32_t> broadcast_places(const Dims& from, const Dims& to, Budget& budget);
Constant broadcast(const Constant& source, const Dims& dims, Budget& budget);
Constant transpose(Constant source, const Dims& axes, Budget& budget);
Constant take(const Constant& source, std::size_t axis, const Dims& indices, Budget& budget);
/// The reduced axes stay, with a length of 1.
Constant reduce(const Constant& source, const Dims& axes, Reduce how, Budget& budget);
/// The parts' dims must differ only along `axis`.
Constant concat(const std::vector<const Constant*>& parts, std::size_t axis, Budget& budget);

}  // namespace flatnet::onnx
