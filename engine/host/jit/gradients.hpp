// Records the steps that add to the gradient, for a tile that has a row in each lane. A gradient is a sum
// over rows, so these steps sum across the lanes.
#pragma once

#include "host/jit/maps.hpp"

namespace flatnet::host::jit {

struct GradientAddresses {
  Address gradient;
  Address spare;              ///< Scratch for one more slot, padded to whole vectors.
  Address row_mask;           ///< Has all bits set in each lane that holds a row, and 0 in the others.
  std::size_t rows_argument;  ///< The argument of the kernel that gives the number of rows.
};

void write_gradient(Kernel& kernel, const Step& step, const Addresses& slots, const GradientAddresses& places,
                    std::size_t tile_lanes);

}  // namespace flatnet::host::jit
