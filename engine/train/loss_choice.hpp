// Chooses the loss from the targets, for a network whose last layer does not show that it classifies.
#pragma once

#include "flatnet/ranks.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet {

/// Returns cross-entropy for linear outputs whose targets are classes, binary cross-entropy for a sigmoid
/// with named classes, and otherwise `Loss::automatic`. Every rank must call this, with its own targets.
Loss loss_for_targets(const Network& network, const Dataset& data, Ranks* ranks);

/// Throws unless the targets are classes, for outputs that have begun to be trained as logits.
void check_still_classes(const char* operation, const Network& network, const Dataset& data);

}  // namespace flatnet
