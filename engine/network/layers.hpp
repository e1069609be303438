// Checks a list of layers and lays it out as a `FlatNetwork`, and answers questions about that layout.
#pragma once

#include <span>
#include <vector>

#include "flatnet/export.h"
#include "layers/layer_type.hpp"

namespace flatnet {

/// Returns a layer's shape, given the shapes of all earlier layers. Throws an error that names the layer if
/// the layer is impossible.
Shape infer_shape(const Layer& layer, std::span<const Shape> earlier);

/// Checks the layers, and fills in every array but the weights.
FlatNetwork flatten(Shape input, std::vector<Layer> layers, DType precision);

/// Returns the input whose value appears unchanged at a position of a layer's row, or `none`. The value may
/// only have come through selections, and through encodings that pass it on.
std::size_t input_behind(const FlatNetwork& network, std::size_t layer, std::size_t place);

/// Returns where a layer's own weights lie among the flat weights. A tied layer has none.
inline Range weights_of(const FlatNetwork& network, std::size_t layer) {
  return {network.weight_index[layer], network.weight_index[layer + 1] - network.weight_index[layer]};
}

inline bool has_sequences(const FlatNetwork& network) {
  return std::ranges::any_of(network.layer_shapes, [](Shape shape) { return shape.steps > 0; });
}

inline bool has_dropout(const FlatNetwork& network) {
  return std::ranges::any_of(
      network.layers, [](const Layer& layer) { return layer.kind == LayerKind::dropout && layer.rate > 0; });
}

void check_layer_number(const FlatNetwork& network, std::size_t layer);

/// Whether the layer `user` is enough like `owner` to be tied to its weights.
bool can_share_weights(const Layer& owner, Layer user, std::span<const Shape> shapes);
/// Throws if a weight is NaN or infinite. A file must not hold a network that has diverged.
void require_finite_weights(const FlatNetwork& network);

/// Whether the last layer is a scaling of the outputs, and the loss therefore comes before it.
bool has_output_scaling(const FlatNetwork& network);

/// Returns the weights that training changes, in rising order, with adjacent ranges merged. The `unknowns`
/// are further trainable numbers that follow the network's weights.
FLATNET_INTERNAL std::vector<Range> trainable_weights(const FlatNetwork& network, std::size_t unknowns = 0);
/// Returns the matrices of the positive layers that training changes, in rising order.
std::vector<Range> positive_weights(const FlatNetwork& network);
/// Both throw if a positive layer has a negative weight. They take all the weights, or those of one layer.
void check_positive_weights(const FlatNetwork& network, std::span<const double> weights);
void check_positive_weights(const FlatNetwork& network, std::size_t layer, std::span<const double> own);
/// Whether a layer can read sparse inputs by their non-zeros, with its matrix as lookup weights.
inline bool takes_non_zeros(const FlatNetwork& network, std::size_t index) {
  const Layer& layer = network.layers[index];
  if (layer.positive || layer.tied != 0 || std::ranges::count(network.layers, index, &Layer::tied) > 0)
    return false;
  return layer.kind == LayerKind::dense && layer.sources[0] == 0 && network.layer_shapes[0].steps == 0;
}
/// Returns the lookup weights, of which a row reads only a few, in rising order.
std::vector<Range> lookup_weights(const FlatNetwork& network, bool sparse_rows);
std::size_t total_count(std::span<const Range> ranges);

/// Returns the floating-point operations of the matrix products for one row: two for each multiply-add.
/// Training adds the weight gradients, and the input gradients of all but the first product.
FLATNET_INTERNAL double product_flops(const FlatNetwork& network, bool training);

/// Returns a rougher count for one row, over all layers: two operations for each use of a weight.
FLATNET_INTERNAL double weight_flops(const FlatNetwork& network, bool sparse_rows = false);

/// Returns a copy of everything but the weights.
inline FlatNetwork without_weights(const FlatNetwork& network) {
  return {network.precision,         network.layers,      network.layer_shapes, network.layer_counts,
          network.layer_feed_counts, network.layer_index, network.weight_index, {}};
}

}  // namespace flatnet
