// The window of a convolution or a pool: its size, stride, padding and dilation.
#pragma once

#include <cstddef>
#include <cstdint>

namespace flatnet {

/// A height and a width. One number stands for both.
struct Pair {
  std::size_t height;
  std::size_t width;

  Pair(std::size_t both) : height(both), width(both) {}
  Pair(std::size_t down, std::size_t across) : height(down), width(across) {}
  bool operator==(const Pair&) const = default;
};

/// Pixels around an image. A `same` mode works them out, and ignores the four numbers.
struct Padding {
  enum class Mode : std::uint8_t { given, same_upper, same_lower };
  std::size_t top = 0;
  std::size_t left = 0;
  std::size_t bottom = 0;
  std::size_t right = 0;
  Mode mode = Mode::given;

  static Padding all(std::size_t each) { return {each, each, each, each}; }
  /// Gives ceil(side / stride) outputs along each side. An odd pixel of padding goes after the image.
  static Padding same() { return {.mode = Mode::same_upper}; }
  /// Like `same`, with the odd pixel before the image.
  static Padding same_lower() { return {.mode = Mode::same_lower}; }
  bool operator==(const Padding&) const = default;
};

/// How a filter or a pool slides over an image.
struct Window {
  Pair size = 1;
  Pair stride = 0;  ///< 0 means 1 for a convolution, and the window's size for a pool.
  Padding padding{};
  Pair dilation = 1;  ///< The distance between a window's taps.
  bool ceil = false;  ///< Keeps a last window that overhangs the padding, if it starts before the image ends.

  bool operator==(const Window&) const = default;
};

/// Whether padding counts in the divisor of an average pool.
enum class CountPadding : bool { no, yes };

}  // namespace flatnet
