#pragma once

#include "flatnet/network.hpp"

// The Python package compiles this too, so that both read a model's outputs alike.
namespace flatnet::cli {

/// What the last layers of a network make of its outputs.
enum class Ending : std::uint8_t { linear, sigmoid, softmax, log_softmax, other };

Ending ending_of(const Network& network);

/// For outputs that are logits: the network with a softmax after them, or a sigmoid if `independent`.
Network with_probabilities(const Network& network, bool independent);
/// Takes that layer off again.
Network without_probabilities(const Network& network);

/// A single output stands for the second class above 0.5, but a logit does so above 0. So a linear one gets a
/// sigmoid along with its first class names.
Network with_labels(Network network, Labels labels);

}  // namespace flatnet::cli
