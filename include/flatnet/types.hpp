// The small types that the whole API uses: element types, shapes, ranges and kinds of loss.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace flatnet {

/// An element type. `i64` holds only the positions that `argmin` and `argmax` return.
enum class DType : std::uint8_t { f32, f64, i64 };

/// The values of one row, stored channel by channel. A flat row has only channels; a signal has height 1. A
/// sequence is one such set of values for each of its steps, in turn.
struct Shape {
  std::size_t channels = 0;
  std::size_t height = 1;
  std::size_t width = 1;
  std::size_t steps = 0;  ///< 0 unless it is a sequence.

  /// The shape of one step. That of anything but a sequence is the shape itself.
  [[nodiscard]] Shape step() const { return {channels, height, width}; }
  [[nodiscard]] std::size_t pixels() const { return height * width; }
  [[nodiscard]] std::size_t size() const { return channels * pixels() * (steps > 0 ? steps : 1); }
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

/// What training minimises: a mean over rows and outputs, or for `cross_entropy` over rows and steps.
enum class Loss : std::uint8_t {
  automatic,  ///< `cross_entropy` where the network allows it, otherwise `mean_squared`.
  mean_squared,
  huber,                 ///< Half the squared error up to `TrainOptions::huber_delta`, and linear beyond.
  cross_entropy,         ///< Needs a network that ends in a softmax or log-softmax of a flat row or step.
  binary_cross_entropy,  ///< Needs a network that ends in a sigmoid.
  formula,               ///< `TrainOptions::loss_formula`.
};

}  // namespace flatnet
