#pragma once

#include <span>

#include "flatnet/network.hpp"

namespace flatnet {

/// An entry of one of `LayerOrigin`'s lists, which repeats.
inline double entry_or(const std::vector<double>& list, std::size_t index, double otherwise) {
  return list.empty() ? otherwise : list[index % list.size()];
}

/// A layer's shifts or biases, without what the shifts of its inputs have added to them.
std::vector<double> own_shifts(const Layer& layer, Shape input, std::span<const double> weights,
                               const LayerOrigin& origin);
/// The tensors that have names, with the factors first.
std::vector<NamedWeights> tensors_of(const FlatNetwork& network, const LayerOrigin& origin);
/// A name for each of the network's outputs, such as action_2; none unless it was imported.
std::vector<std::string> imported_output_names(const Network& network);

}  // namespace flatnet
