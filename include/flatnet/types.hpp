#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace flatnet {

/// An element type. `i64` holds only the positions that `argmin` and `argmax` return.
enum class DType : std::uint8_t { f32, f64, i64 };

/// The values of one row, stored channel by channel. A flat row has only channels; a signal has height 1.
struct Shape {
  std::size_t channels = 0;
  std::size_t height = 1;
  std::size_t width = 1;

  [[nodiscard]] std::size_t pixels() const { return height * width; }
  [[nodiscard]] std::size_t size() const { return channels * pixels(); }
  bool operator==(const Shape&) const = default;
};

/// The size of a matrix.
struct Extent {
  std::size_t rows = 0;
  std::size_t columns = 0;

  [[nodiscard]] std::size_t size() const { return rows * columns; }
  bool operator==(const Extent&) const = default;
};

/// Consecutive rows or columns. By default, all of them.
struct Range {
  static constexpr std::size_t to_end = std::numeric_limits<std::size_t>::max();
  std::size_t start = 0;
  std::size_t count = to_end;
};

/// A reduction gives one value for the whole matrix, for each row or for each column.
enum class Per : std::uint8_t { all, row, column };

enum class Loss : std::uint8_t {
  automatic,  ///< Cross-entropy after a softmax of a flat row, otherwise mean squared.
  mean_squared,
  huber,
  cross_entropy,         ///< Needs a network that ends in a softmax.
  binary_cross_entropy,  ///< Needs a network that ends in a sigmoid.
  formula,               ///< `TrainOptions::loss_formula`.
};

}  // namespace flatnet
