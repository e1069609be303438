// Lets a network without a recurrence take a stream's steps as the rows of a batch. A vector then holds one
// unit at neighbouring steps, and a delay is just a load from an earlier address.
//
// Each unit of a delayed layer has a line: its earlier values, followed by room for one block of new ones.
// All the lines lie end to end, and that array is the "past". After a block the whole past slides forward in
// memory by the block's length, which takes no copy: each line only moves over values that the next line has
// dropped.
#pragma once

#include <vector>

#include "flatnet/flat_network.hpp"
#include "ir/primitives.hpp"

namespace flatnet {

/// The most steps in a block.
inline constexpr std::size_t delay_line_block = 64;

struct DelayLines {
  std::vector<ir::Delay> of_layers;  ///< For any layer but a delay, the lag is 0.
  std::size_t size = 0;              ///< The elements of the past.
};

DelayLines delay_lines(const FlatNetwork& network);

/// Returns a causal network that has no `state` layer as a network of one step, without its weights. Its
/// `delay` layers look back over the rows.
FlatNetwork with_steps_as_rows(const FlatNetwork& network);

}  // namespace flatnet
