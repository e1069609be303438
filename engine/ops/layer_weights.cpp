// `Network::layer_weights` and `set_layer_weights`. They are here because they need tensors.
#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "flatnet/network.hpp"
#include "network/layers.hpp"
#include "network/precision.hpp"

namespace flatnet {
namespace {

std::vector<Extent> weight_extents(const FlatNetwork& network, std::size_t index) {
  check_layer_number(network, index);
  const Layer& layer = network.layers[index];
  if (layer.tied != 0) fail("layer {} uses the weights of layer {}", index, layer.tied);
  const std::size_t count = weights_of(network, index).count;
  if (const std::size_t features = encoding_features(layer); features > 0 && count > 0)
    return {{count / features, features}};
  const std::size_t factors = factor_count(layer, network.layer_shapes[index]);
  if (!has_matrix(layer.kind)) return std::vector(count / factors, Extent{1, factors});
  const std::size_t channels = network.layer_shapes[index].channels;
  const std::size_t rows = count / channels;
  if (!layer.bias) return {{rows, channels}};
  return {{rows - 1, channels}, {1, channels}};
}

}  // namespace

std::vector<Tensor> Network::layer_weights(std::size_t layer) const {
  std::vector<Tensor> parts;
  std::size_t done = 0;
  for (const Extent extent : weight_extents(flat_, layer)) {
    parts.push_back(Tensor::from(
        std::span(flat_.weights).subspan(flat_.weight_index[layer] + done, extent.size()), extent));
    done += extent.size();
  }
  return parts;
}

void Network::set_layer_weights(std::size_t layer, const std::vector<Tensor>& weights) {
  const DefaultVectorFloats floats;
  const std::vector<Extent> extents = weight_extents(flat_, layer);
  if (weights.size() != extents.size())
    fail("layer {} has {} array(s) of weights, but {} were given", layer, extents.size(), weights.size());
  std::vector<double> all;
  for (std::size_t part = 0; part < extents.size(); ++part) {
    if (!weights[part].defined() || weights[part].extent() != extents[part]) {
      fail("array {} of layer {} is {}, but {} was given", part + 1, layer, to_string(extents[part]),
           to_string(weights[part].extent()));
    }
    std::ranges::copy(weights[part].to_vector<double>(), std::back_inserter(all));
  }
  check_positive_weights(flat_, layer, all);
  round_weights(all, flat_.precision);
  std::ranges::copy(all, flat_.weights.begin() + flat_.weight_index[layer]);
}

}  // namespace flatnet
