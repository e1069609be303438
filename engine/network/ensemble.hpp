#pragma once

#include <span>

#include "flatnet/network.hpp"

namespace flatnet {

/// One network that runs these side by side and averages them. They must end alike after their last dense
/// layer or sum, as in a softmax or a scaling. The mean is taken before that end, so classifiers average
/// their logits.
Network ensemble_of(std::span<const Network> members);

}  // namespace flatnet
