// Weight initialisation: Glorot's, He's, LeCun's or SIREN's, as suits each layer's activation.
#pragma once

#include <span>

#include "flatnet/network.hpp"

namespace flatnet {

/// Returns seeded starting weights. `starts` has a choice for each layer. Scaling layers start as the
/// identity.
std::vector<double> initial_weights(const FlatNetwork& network, std::uint64_t seed,
                                    std::span<const Start> starts);

}  // namespace flatnet
