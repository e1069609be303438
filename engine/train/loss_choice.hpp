#pragma once

#include "flatnet/ranks.hpp"
#include "flatnet/trainer.hpp"

/// Where the network's last layer does not say that it classifies, the targets may. Every rank makes these
/// calls with its own targets.
namespace flatnet {

/// Cross-entropy for logits with classes as their targets, its binary form for a sigmoid with named classes,
/// and otherwise `Loss::automatic`.
Loss loss_for_targets(const Network& network, const Tensor& targets, Ranks* ranks);

/// Throws unless logits that have begun to learn classes can go on with these targets.
void check_still_classes(const char* operation, const Network& network, const Tensor& targets);

}  // namespace flatnet
