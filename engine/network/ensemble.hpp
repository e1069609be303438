// Merges several trained networks into one that averages them.
#pragma once

#include <span>

#include "flatnet/network.hpp"

namespace flatnet {

/// Returns one network that runs the members side by side and averages them. The members must have the same
/// ending, such as a softmax or a scaling, after their last dense or add layer. The mean is taken before that
/// ending, so classifiers average their logits.
Network ensemble_of(std::span<const Network> members);

}  // namespace flatnet
