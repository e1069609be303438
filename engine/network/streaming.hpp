// Tells the exports whether a network has a memory that its caller must carry from step to step.
#pragma once

#include <algorithm>

#include "flatnet/error.hpp"
#include "network/step_network.hpp"

namespace flatnet {

inline bool is_memory(const Layer& layer) {
  return layer.kind == LayerKind::state || layer.kind == LayerKind::delay;
}

/// Whether a network reads one step at a time and remembers earlier ones. Only a stream computes what such a
/// network is meant to, since a window of one step starts afresh at every call.
inline bool has_state_and_no_window(const Network& network) {
  const FlatNetwork& flat = network.flat();
  if (flat.layer_shapes[0].steps != 1 || std::ranges::none_of(flat.layers, is_memory)) return false;
  try {
    return !step_network(network).memories.empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace flatnet
