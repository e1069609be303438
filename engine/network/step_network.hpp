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

inline bool is_memory(const Layer& layer) {
  return layer.kind == LayerKind::state || layer.kind == LayerKind::delay;
}

/// Whether a causal network takes one step at a time and remembers the earlier ones, as an Elman network
/// does. Its rows are meant as the steps of a stream, and an evaluator would start each of them from an empty
/// state.
FLATNET_INTERNAL bool has_state_but_no_window(const FlatNetwork& network);

/// Both throw an error that names a layer if a step depends on later steps. A network whose input is no
/// sequence is its own step, and remembers nothing.
std::vector<Memory> memories_of(const FlatNetwork& network);
StepNetwork step_network(const Network& network);

}  // namespace flatnet
