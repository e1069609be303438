// Describes each kind of layer in one `LayerType`: its name, attributes, shape, weights and graph.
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
  output_padding,
  upsampling,
  count_padding,
  shape,
  axis,
  rate,
  epsilon,
  norm_axis,
  formula,
  places,
  reduce,
  grid,
  entries,
  features,
  scale,
  steps,
  next,
  reverse,
  causal
};

/// What a layer does to probabilities or logits, which decides the losses that suit a network. It only
/// `moves` them, or `pools` them into fewer, or gives values that may serve as logits (`linear`), or none of
/// these.
enum class Effect : std::uint8_t { moves, pools, linear, other };

/// What is needed to initialise a layer: its weights, which are still 0, and a key for random numbers.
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
  /// Returns the layer's shape from the shapes of its sources. Throws if the layer is impossible.
  Shape (*shape)(const Layer&, std::span<const Shape>) = [](const Layer&, std::span<const Shape> sources) {
    return sources[0];
  };
  std::size_t (*weight_count)(const Layer&, Shape input) = [](const Layer&, Shape) { return std::size_t{0}; };
  /// Sets the starting weights that are not 0. Those of a dense or convolution layer depend on the
  /// neighbouring layers, so `network/starts.cpp` sets them.
  void (*start)(const LayerStart&) = [](const LayerStart&) {};
  bool trainable = true;
  /// It works across the steps of a sequence. Any other kind sees the shapes and the values of one step.
  bool crosses_steps = false;
  bool is_lookup = false;  ///< A row reads only a few of its weights.
  /// Adds the layer's nodes, without any activation, and returns its values.
  Layouts (*graph)(LayerContext&) = nullptr;

  [[nodiscard]] bool has(Attribute attribute) const { return std::ranges::count(attributes, attribute) > 0; }
};

/// Each is defined in the file of its family.
namespace layer_types {
LayerType dense(), convolution(), max_pool(), average_pool();           // windows.cpp
LayerType transposed_convolution(), upsample();                         // enlarging.cpp
LayerType activation(), add(), multiply(), formula(), dropout();        // elementwise.cpp
LayerType scaling(), scale_shift(), layer_norm(), rms_norm();           // normalization.cpp
LayerType softmax(), log_softmax(), reduce();                           // reductions.cpp
LayerType input(), flatten(), reshape(), rotate(), concat(), select();  // movement.cpp
LayerType hash_grid(), embedding(), frequencies(), fourier();           // encodings.cpp
LayerType state(), delay(), last_step(), join_steps(), split_steps();   // sequences.cpp
LayerType matmul(), attention();                                        // attention.cpp

/// Returns what the dense layer and both convolutions share: the shape, and a matrix with optional biases.
LayerType matrix_type(std::string_view name, std::vector<Attribute> attributes,
                      Layouts (*graph)(LayerContext&));
/// Adds the layer's biases, if it has any, which are the last of its weights.
Layouts with_bias(LayerContext& own, ir::Value sums, std::size_t matrix_size);

/// Returns the type of a kind. For a number past the last kind, the type's name is empty.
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
    case LayerKind::transposed_convolution: return transposed_convolution();
    case LayerKind::upsample: return upsample();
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
    case LayerKind::matmul: return matmul();
    case LayerKind::attention: return attention();
    case LayerKind::state: return state();
    case LayerKind::delay: return delay();
    case LayerKind::last_step: return last_step();
    case LayerKind::join_steps: return join_steps();
    case LayerKind::split_steps: return split_steps();
  }
  return {};
}
}  // namespace layer_types

/// Returns every type, in the order of `LayerKind`.
const std::vector<LayerType>& all_layer_types();
FLATNET_INTERNAL const LayerType& type_of(LayerKind kind);
/// Throws if there is none of that name.
FLATNET_INTERNAL LayerKind layer_kind_named(std::string_view name);

inline std::string_view to_string(LayerKind kind) { return type_of(kind).name; }
inline bool has_matrix(LayerKind kind) { return type_of(kind).has(Attribute::units); }
inline bool has_activation(LayerKind kind) { return type_of(kind).has(Attribute::activation); }
inline bool has_window(LayerKind kind) { return type_of(kind).has(Attribute::window); }
inline bool is_pool(LayerKind kind) { return has_window(kind) && !has_matrix(kind); }
inline bool is_trained(const Layer& layer) { return type_of(layer.kind).trainable && !layer.frozen; }
inline bool is_norm(LayerKind kind) { return type_of(kind).has(Attribute::norm_axis); }
inline bool is_softmax(LayerKind kind) {
  return kind == LayerKind::softmax || kind == LayerKind::log_softmax;
}

/// Returns the geometry of a dense layer, a convolution, a transposed convolution or a pool.
Geometry geometry_of(const Layer& layer, Shape input);
/// Returns where one of `upsample`'s outputs lies along an axis of its input, from 0 to `length` - 1.
double upsampled_place(Interpolation how, std::size_t length, std::size_t factor, std::size_t output);

/// Returns the number of columns in an encoding's matrix of weights, or 0 for any other layer.
inline std::size_t encoding_features(const Layer& layer) {
  if (layer.kind == LayerKind::hash_grid) return layer.grid.features;
  return type_of(layer.kind).has(Attribute::features) ? layer.features : 0;
}
/// These return the positions of the input that an encoding encodes, and those that it passes on unchanged.
std::vector<std::size_t> encoded_places(const Layer& layer, Shape input);
std::vector<std::size_t> passing_places(const Layer& layer, Shape input);

/// Returns how many factors a normalisation has, or any other layer that scales each channel.
std::size_t factor_count(const Layer& layer, Shape shape);

/// Returns a reference to a shape's length along an axis.
std::size_t& side_of(Shape& shape, Axis axis);
/// Returns the view of an interleaved row whose slices run along this axis.
ir::AxisView view_along(Shape shape, Axis axis);

/// Returns the log-softmax of each slice. It stays finite where the softmax itself would underflow to 0.
ir::Value log_softmax(ir::Graph& graph, ir::Value x, ir::AxisView axis);

}  // namespace flatnet
