#pragma once

#include "networks.hpp"

/// The parts of the GPU schedule that small networks on a real CPU device would not reach. Each check takes
/// sizes, since a simulator can afford only small ones.
namespace support {

/// Values spill from the tile, some sums are held and some are not, and each group takes several tiles.
void check_long_tiles(std::size_t width, std::size_t rows, std::size_t items);
/// Narrow steps share a launch, and the gradient's sums are cut into slices.
void check_sliced_gradient(std::size_t width, std::size_t rows, std::size_t items);
/// A deep network's steps run from a list, with all the sums in scratch. PoCL never gets such a kernel.
void check_listed_steps(std::size_t items);
/// The products read their operands from global memory.
void check_without_local_memory(std::size_t items);
/// A launch takes several steps for each member.
void check_own_steps();
/// Of a product with these transpositions, whose depth is split if it is long.
void check_general_product(Extent result, std::size_t depth, bool transpose_a, bool transpose_b,
                           DType type = DType::f32);

}  // namespace support
