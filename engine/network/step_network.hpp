// Derives from a causal network the network of one step, which a stream runs again and again.
#pragma once

#include <vector>

#include "flatnet/network.hpp"

namespace flatnet {

/// Some values that a step writes, and that the step `delay` steps later reads.
struct Memory {
  std::size_t width = 0;
  std::size_t delay = 1;

  bool operator==(const Memory&) const = default;
};

/// `network` has no sequence. Its inputs are the memories in turn and then a step's values, and its outputs
/// the memories' new values and then the step's outputs.
struct StepNetwork {
  Network network;
  std::vector<Memory> memories{};
  std::size_t memory_width = 0;  ///< Of all the memories together.
};

/// Both throw an error that names a layer if a step depends on later steps. A network whose input is no sequence
/// is its own step, and remembers nothing.
std::vector<Memory> memories_of(const FlatNetwork& network);
StepNetwork step_network(const Network& network);

}  // namespace flatnet
