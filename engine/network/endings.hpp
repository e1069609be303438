#pragma once

#include "flatnet/network.hpp"

namespace flatnet {

/// What the last layers of a network make of its outputs. Linear outputs may serve as logits.
enum class Ending : std::uint8_t { linear, sigmoid, softmax, log_softmax, other };

Ending ending_of(const FlatNetwork& network);
inline Ending ending_of(const Network& network) { return ending_of(network.flat()); }

/// The loss that `automatic` stands for, whatever the targets. Throws if the network's end does not suit the
/// loss.
Loss resolve_loss(const FlatNetwork& network, Loss loss);
/// The network as a resolved loss sees it, without its weights. Under a cross-entropy, logits get their
/// softmax or sigmoid.
FlatNetwork seen_by_loss(const FlatNetwork& network, Loss loss);

/// With a sigmoid after its outputs.
Network with_sigmoid(const Network& network);

/// A single output stands for the second class above 0.5, but a logit does so above 0. So a linear one gets a
/// sigmoid along with its first class names.
Network with_labels(Network network, Labels labels);

}  // namespace flatnet
