#pragma once

#include <span>

#include "flatnet/network.hpp"

namespace flatnet {

/// Seeded starting weights, with a choice for each layer. Scaling layers start as the identity.
std::vector<double> initial_weights(const FlatNetwork& network, std::uint64_t seed,
                                    std::span<const Start> starts);

}  // namespace flatnet
