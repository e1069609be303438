#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "flatnet/flat_network.hpp"
#include "layers/layer_context.hpp"

namespace flatnet {

/// The fields of `Layer` that a kind uses, and that a model file therefore stores.
enum class Attribute : std::uint8_t {
  units,
  activation,
  window,
  groups,
  count_padding,
  shape,
  axis,
  rate,
  epsilon,
  formula,
  places,
  reduce,
  grid,
  entries,
  features,
  scale
};

/// What becomes of probabilities or logits in a layer, which decides the losses that suit a network.
enum class Effect : std::uint8_t { moves, pools, linear, other };

/// A layer's weights, which are still 0, and the key of any random numbers for them.
struct LayerStart {
  const Layer& layer;
  Shape input;
  std::uint64_t key;
  std::span<double> weights;
};

/// All that the engine knows of one kind of layer. The functions may assume that `shape` has accepted the
/// layer.
struct LayerType {
  std::string_view name;  ///< As model files store it.
  std::vector<Attribute> attributes{};
  Effect effect = Effect::linear;
  std::size_t least_sources = 1;
  std::size_t most_sources = 1;
  /// From the shapes of its sources. Throws if the layer is impossible.
  Shape (*shape)(const Layer&, std::span<const Shape>) = [](const Layer&, std::span<const Shape> sources) {
    return sources[0];
  };
  std::size_t (*weight_count)(const Layer&, Shape input) = [](const Layer&, Shape) { return std::size_t{0}; };
  /// Sets the starting weights that are not 0. Those of a matrix depend on its neighbours, and are in
  /// `network/starts.cpp`.
  void (*start)(const LayerStart&) = [](const LayerStart&) {};
  bool trainable = true;
  bool is_lookup = false;  ///< A row reads only a few of its weights.
  /// Adds its nodes, up to any activation.
  Layouts (*graph)(LayerContext&) = nullptr;

  [[nodiscard]] bool has(Attribute attribute) const { return std::ranges::count(attributes, attribute) > 0; }
};

/// Each is defined in the file of its family.
namespace layer_types {
LayerType dense(), convolution(), max_pool(), average_pool();           // windows.cpp
LayerType activation(), add(), multiply(), formula(), dropout();        // cell_wise.cpp
LayerType scaling(), scale_shift(), layer_norm(), rms_norm();           // normalization.cpp
LayerType softmax(), log_softmax(), reduce();                           // reductions.cpp
LayerType input(), flatten(), reshape(), rotate(), concat(), select();  // movement.cpp
LayerType hash_grid(), embedding(), frequencies(), fourier();           // encodings.cpp

/// It has no name past the last kind.
inline LayerType make(LayerKind kind) {
  switch (kind) {
    case LayerKind::input: return input();
    case LayerKind::dense: return dense();
    case LayerKind::activation: return activation();
    case LayerKind::add: return add();
    case LayerKind::concat: return concat();
    case LayerKind::softmax: return softmax();
    case LayerKind::scaling: return scaling();
    case LayerKind::scale_shift: return scale_shift();
    case LayerKind::layer_norm: return layer_norm();
    case LayerKind::dropout: return dropout();
    case LayerKind::flatten: return flatten();
    case LayerKind::convolution: return convolution();
    case LayerKind::max_pool: return max_pool();
    case LayerKind::average_pool: return average_pool();
    case LayerKind::multiply: return multiply();
    case LayerKind::reshape: return reshape();
    case LayerKind::rotate: return rotate();
    case LayerKind::log_softmax: return log_softmax();
    case LayerKind::formula: return formula();
    case LayerKind::select: return select();
    case LayerKind::reduce: return reduce();
    case LayerKind::rms_norm: return rms_norm();
    case LayerKind::hash_grid: return hash_grid();
    case LayerKind::embedding: return embedding();
    case LayerKind::frequencies: return frequencies();
    case LayerKind::fourier: return fourier();
  }
  return {};
}
}  // namespace layer_types

/// In the order of `LayerKind`.
const std::vector<LayerType>& all_layer_types();
const LayerType& type_of(LayerKind kind);
/// Throws if there is none of that name.
LayerKind layer_kind_named(std::string_view name);

inline std::string_view to_string(LayerKind kind) { return type_of(kind).name; }
inline bool has_matrix(LayerKind kind) { return type_of(kind).has(Attribute::units); }
inline bool has_activation(LayerKind kind) { return type_of(kind).has(Attribute::activation); }
inline bool has_window(LayerKind kind) { return type_of(kind).has(Attribute::window); }
inline bool is_pool(LayerKind kind) { return has_window(kind) && !has_matrix(kind); }
inline bool is_trained(const Layer& layer) { return type_of(layer.kind).trainable && !layer.frozen; }
inline bool is_softmax(LayerKind kind) {
  return kind == LayerKind::softmax || kind == LayerKind::log_softmax;
}

/// Of a dense layer, a convolution or a pool.
Geometry geometry_of(const Layer& layer, Shape input);

/// The columns of an encoding's matrix of weights. It is 0 for other layers.
inline std::size_t encoding_features(const Layer& layer) {
  if (layer.kind == LayerKind::hash_grid) return layer.grid.features;
  return type_of(layer.kind).has(Attribute::features) ? layer.features : 0;
}
/// The places that an encoding takes, and those that pass it by.
std::vector<std::size_t> encoded_places(const Layer& layer, Shape input);
std::vector<std::size_t> passing_places(const Layer& layer, Shape input);

/// The length of an axis, to read or to set.
std::size_t& side_of(Shape& shape, Axis axis);
/// The lines along an axis of interleaved values.
ir::AxisView view_along(Shape shape, Axis axis);

/// The logarithm of the softmax of each line, which cannot underflow.
ir::Value log_softmax(ir::Graph& graph, ir::Value x, ir::AxisView axis);

}  // namespace flatnet
