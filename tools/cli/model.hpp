#pragma once

#include "flatnet/network.hpp"

namespace flatnet::cli {

/// What the last layer of a network makes of its outputs.
enum class Ending : std::uint8_t { linear, sigmoid, softmax, log_softmax, other };

Ending ending_of(const Network& network);

/// For outputs that are logits: the network with a softmax after them, or a sigmoid if `independent`.
Network with_probabilities(const Network& network, bool independent);
/// Takes that layer off again.
Network without_probabilities(const Network& network);

}  // namespace flatnet::cli
