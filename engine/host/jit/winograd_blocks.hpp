// What Winograd's convolution and its gradient share: how an image is cut into blocks, and the transform of
// a block's inputs. winograd.hpp explains the method.
#pragma once

#include <array>

#include "host/jit/convolution.hpp"

namespace flatnet::host::jit {

/// A transformed block has 4x4 values.
inline constexpr std::size_t block_values = 16;
inline constexpr std::size_t block_side = 4;

/// Whether the method applies to a convolution, and saves more multiplications than its transforms cost.
inline bool repays_transforms(const Geometry& g) {
  const auto is_plain = [](const Slide& slide) {
    return slide.taps == 3 && slide.stride == 1 && slide.dilation == 1 &&
           std::max(slide.before, slide.after) <= 2;
  };
  // Each row of blocks reads all the weights, so they must fit the second-level cache, and the row must have
  // several blocks to repay reading them.
  return g.groups == 1 && is_plain(g.down) && is_plain(g.across) && std::min(g.channels, g.filters) >= 16 &&
         g.channels * g.filters <= 16384 && g.across.output >= 8 && g.down.output >= 4;
}

/// The part of a block that lies on the image, along one axis: its inputs that are not padding, and how many
/// results it has. Blocks with equal extents share their code.
struct BlockExtent {
  std::size_t first_input;
  std::size_t inputs_end;
  std::size_t results;

  BlockExtent(const Slide& slide, std::size_t block)
      : first_input(slide.before - std::min(slide.before, 2 * block)),
        inputs_end(std::min(block_side, slide.before + slide.input - 2 * block)),
        results(std::min<std::size_t>(2, slide.output - 2 * block)) {}

  [[nodiscard]] bool has(std::size_t input) const { return input >= first_input && input < inputs_end; }
  bool operator==(const BlockExtent&) const = default;
};

inline std::vector<Range> runs_of_blocks(const Slide& slide) {
  return runs_of(ceil_div(slide.output, 2), [&](std::size_t block) { return BlockExtent(slide, block); });
}

/// Returns the first image row that a row of blocks reads.
inline std::size_t top_of_blocks(const Slide& down, std::size_t block_row) {
  return 2 * block_row - std::min(2 * block_row, down.before);
}

/// Calls `visit(addresses, extent, count)` for each vector of `length` channels or filters, in each block of
/// a row of blocks.
template <class Visit>
void for_block_vectors(Kernel& kernel, const Slide& across, std::size_t length, const Cursors& by_block,
                       const Visit& visit) {
  for (const Range blocks : runs_of_blocks(across)) {
    Cursors cursors = by_block;
    for (Cursor& cursor : cursors) cursor.start = cursor.start + blocks.start * cursor.step;
    kernel.repeat(blocks.count, cursors, [&](const Addresses& block) {
      Cursors by_lane;
      for (const Address each : block) by_lane.push_back({each, 1});
      kernel.for_chunks(length, kernel.target().lanes, by_lane, [&](const Addresses& at, std::size_t count) {
        visit(at, BlockExtent(across, blocks.start), count);
      });
    });
  }
}

/// Computes B' d B for a row of blocks. `image` points at the first image row that they read. A block's 16
/// values go to 16 matrices of [block][channel], which lie `matrix_step` apart.
inline void transform_block_inputs(Kernel& kernel, const Geometry& g, BlockExtent down, Address image,
                                   Cursor by_block, std::size_t matrix_step) {
  using Line = std::array<math::Traced, block_side>;
  const auto transformed = [](const Line& d) {
    return Line{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  };
  const auto transform = [&](const Addresses& at, BlockExtent across, std::size_t count) {
    std::array<Line, block_side> rows;
    for (std::size_t y = 0; y < block_side; ++y) {
      for (std::size_t x = 0; x < block_side; ++x) {
        const Address pixel = at[0] + (y * g.across.input + x) * g.channels;
        rows[y][x] = kernel.traced(down.has(y) && across.has(x) ? kernel.load(pixel, count)
                                                                : kernel.trace().constant(0));
      }
      rows[y] = transformed(rows[y]);
    }
    for (std::size_t x = 0; x < block_side; ++x) {
      const Line column = transformed({rows[0][x], rows[1][x], rows[2][x], rows[3][x]});
      for (std::size_t y = 0; y < block_side; ++y)
        kernel.store(column[y].id(kernel.trace()), at[1] + (y * block_side + x) * matrix_step);
    }
  };
  const Address corner = image - (down.first_input * g.across.input + g.across.before) * g.channels;
  for_block_vectors(kernel, g.across, g.channels, {{corner, 2 * g.channels}, by_block}, transform);
}

}  // namespace flatnet::host::jit
