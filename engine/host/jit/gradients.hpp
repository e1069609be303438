#pragma once

#include "host/jit/maps.hpp"

/// The steps that add to the gradient, for a tile that has a row in each lane. They sum across the lanes.
namespace flatnet::host::jit {

struct GradientPlaces {
  Address gradient;
  Address spare;           ///< Room for one more slot, padded to whole vectors.
  Address row_mask;        ///< For each lane of the tile, all bits if it has a row, and otherwise none.
  std::size_t rows_entry;  ///< Where the table has the count of the rows.
};

void write_gradient(Kernel& kernel, const Step& step, const Addresses& slots, const GradientPlaces& places,
                    std::size_t tile_lanes);

}  // namespace flatnet::host::jit
