#pragma once

#include <span>
#include <vector>

#include "layers/layer_type.hpp"

namespace flatnet {

/// The shape of the layer that follows `earlier`. Throws an error that names the layer if it is impossible.
Shape infer_shape(const Layer& layer, std::span<const Shape> earlier);

/// Checks the layers and works out every array but the weights.
FlatNetwork flatten(Shape input, std::vector<Layer> layers, DType precision);

/// The input that reaches a place of a layer's row through nothing but selections and encodings that it
/// passes by, or `none`.
std::size_t input_behind(const FlatNetwork& network, std::size_t layer, std::size_t place);

/// Returns where a layer's own weights lie among the flat weights. A tied layer has none.
inline Range weights_of(const FlatNetwork& network, std::size_t layer) {
  return {network.weight_index[layer], network.weight_index[layer + 1] - network.weight_index[layer]};
}

void check_layer_number(const FlatNetwork& network, std::size_t layer);

/// For files, which must not hold a network that has diverged.
bool can_share_weights(const Layer& owner, Layer user, std::span<const Shape> shapes);
void require_finite_weights(const FlatNetwork& network);

/// Whether the last layer is a scaling of the outputs, and the loss therefore comes before it.
bool has_output_scaling(const FlatNetwork& network);

/// The weights that training changes, in rising order. Ranges that touch are one. So many unknowns follow the
/// network's own.
std::vector<Range> trainable_weights(const FlatNetwork& network, std::size_t unknowns = 0);
/// Whether a layer's matrix is a table when the inputs are sparse rows.
inline bool takes_non_zeros(const FlatNetwork& network, std::size_t index) {
  const Layer& layer = network.layers[index];
  if (layer.tied != 0 || std::ranges::count(network.layers, index, &Layer::tied) > 0) return false;
  return layer.kind == LayerKind::dense && layer.sources[0] == 0;
}
/// The weights of which a row reads only a few, in rising order.
std::vector<Range> lookup_weights(const FlatNetwork& network, bool sparse_rows);
std::size_t total_count(std::span<const Range> ranges);

/// Floating-point operations of the matrix products for one row: two for each multiply-add. Training adds
/// the weight gradients, and the input gradients of all but the first product.
double product_flops(const FlatNetwork& network, bool training);

/// A rougher count for one row, of all layers: two operations for each use of a weight.
double weight_flops(const FlatNetwork& network, bool sparse_rows = false);

}  // namespace flatnet
