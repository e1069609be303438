// The range that a network's inputs had in training.
#pragma once

#include "flatnet/network.hpp"

namespace flatnet {

/// Throws if the network does not know that range, so that no row is ever taken to be inside by default.
void check_has_range(const Network& network);
/// Returns the range that takes in both of these. Either may be empty.
InputRange joined(InputRange range, const InputRange& other);

}  // namespace flatnet
