// Finds the recurrences of a network: the sets of layers that depend on each other through their states.
#pragma once

#include <span>
#include <vector>

#include "flatnet/flat_network.hpp"

namespace flatnet {

/// Returns the layers whose values this one uses. A state uses the layer that it remembers, and uses its
/// source only if that is its start.
std::vector<std::size_t> layers_used_by(const Layer& layer, std::span<const Shape> shapes);

/// Puts the layers into groups, each after the groups that it uses. A group is a recurrence, with its layers
/// in rising order, or else a single layer. Throws if a recurrence cannot be computed step by step.
std::vector<std::vector<std::size_t>> group_recurrences(std::span<const Layer> layers,
                                                        std::span<const Shape> shapes);

}  // namespace flatnet
