// What a network's last layers give, such as logits or probabilities, and which losses suit that.
#pragma once

#include "flatnet/network.hpp"

namespace flatnet {

/// What the last layers of a network make of its outputs. Linear outputs may serve as logits.
enum class Ending : std::uint8_t { linear, sigmoid, softmax, log_softmax, other };

Ending ending_of(const FlatNetwork& network);
inline Ending ending_of(const Network& network) { return ending_of(network.flat()); }

/// Returns the loss, or for `automatic` the one that suits the network's last layer. The targets play no
/// part. Throws if the network's ending does not suit the loss.
Loss resolve_loss(const FlatNetwork& network, Loss loss);
/// Returns the network, without its weights, as a resolved loss needs it. Under a cross-entropy, a network
/// that ends in logits gets a softmax or a sigmoid appended.
FlatNetwork seen_by_loss(const FlatNetwork& network, Loss loss);

/// Returns the network with a sigmoid after its outputs.
Network with_sigmoid(const Network& network);

/// Returns the network with these labels. A single output means the second class above 0.5, whereas a logit
/// does so above 0. So a single linear output gets a sigmoid when it first gets class names.
FLATNET_INTERNAL Network with_labels(Network network, Labels labels);

}  // namespace flatnet
