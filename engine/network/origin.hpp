// Maps the weights of a network that was imported from ONNX back to the tensors of its file.
#pragma once

#include <span>

#include "flatnet/network.hpp"

namespace flatnet {

/// Returns an entry of one of `LayerOrigin`'s lists, which repeat, or `otherwise` if the list is empty.
inline double entry_or(const std::vector<double>& list, std::size_t index, double otherwise) {
  return list.empty() ? otherwise : list[index % list.size()];
}

/// Returns a layer's shifts or biases, without what folding in its inputs' shifts has added to them.
std::vector<double> own_shifts(const Layer& layer, Shape input, std::span<const double> weights,
                               const LayerOrigin& origin);
/// Returns the file's tensors for one layer: its factors and then its shifts, each only if it has a name.
std::vector<NamedWeights> tensors_of(const FlatNetwork& network, const LayerOrigin& origin);
/// Returns a name for each output, such as action_2. The list is empty unless the network was imported.
std::vector<std::string> imported_output_names(const Network& network);

}  // namespace flatnet
