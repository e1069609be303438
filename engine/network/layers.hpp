#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "flatnet/flat_network.hpp"
#include "network/geometry.hpp"

namespace flatnet {

/// In the order of `LayerKind`. Model files store these names.
inline constexpr std::array<std::string_view, 18> layer_kind_names{
    "input",    "dense",        "activation", "add",     "concat",  "softmax",
    "scaling",  "scale_shift",  "layer_norm", "dropout", "flatten", "convolution",
    "max_pool", "average_pool", "multiply",   "reshape", "rotate",  "log_softmax"};

inline std::string_view to_string(LayerKind kind) {
  return layer_kind_names.at(static_cast<std::size_t>(kind));
}

inline bool has_matrix(LayerKind kind) { return kind == LayerKind::dense || kind == LayerKind::convolution; }
inline bool has_activation(LayerKind kind) { return has_matrix(kind) || kind == LayerKind::activation; }
inline bool is_pool(LayerKind kind) { return kind == LayerKind::max_pool || kind == LayerKind::average_pool; }
inline bool has_window(LayerKind kind) { return kind == LayerKind::convolution || is_pool(kind); }
inline bool is_softmax(LayerKind kind) {
  return kind == LayerKind::softmax || kind == LayerKind::log_softmax;
}
inline bool joins(LayerKind kind) {
  return kind == LayerKind::add || kind == LayerKind::multiply || kind == LayerKind::concat;
}

/// The shape of the layer that follows `earlier`. Throws an error that names the layer if it is impossible.
Shape infer_shape(const Layer& layer, std::span<const Shape> earlier);

/// Of a dense layer, a convolution or a pool.
Geometry geometry_of(const Layer& layer, Shape input);

/// Checks the layers and works out every array but the weights.
FlatNetwork flatten(Shape input, std::vector<Layer> layers, DType precision);

/// Seeded starting weights. Scaling layers start as the identity.
std::vector<double> initial_weights(const FlatNetwork& network, std::uint64_t seed);

/// For files, which must not hold a network that has diverged.
void require_finite_weights(const FlatNetwork& network);

/// Whether the last layer is a scaling of the outputs, and the loss therefore comes before it.
bool has_output_scaling(const FlatNetwork& network);

/// The weights that training changes: all but those of the scaling layers at either end.
Range trainable_weights(const FlatNetwork& network);

/// Floating-point operations of the matrix products for one row: two for each multiply-add. Training adds
/// the weight gradients, and the input gradients of all but the first product.
double product_flops(const FlatNetwork& network, bool training);

}  // namespace flatnet
