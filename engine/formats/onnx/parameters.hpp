// Training changes a layer's weights freely. That matches the file's model only if the weights are the file's
// parameters, each used in one place. These types follow the parameters from the file's tensors into the
// layers.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "flatnet/origin.hpp"

namespace flatnet::onnx {

/// The parameters that a constant is computed from.
struct Provenance {
  std::set<std::string> tensors{};
  /// The constant cannot take arbitrary values: it is softplus(W), say, or W times a mask.
  bool constrained = false;
  std::size_t size = 0;  ///< The constant's count of values.
  TensorOrigin slice{};  ///< Its `whole` is set if the constant is one slice of a tensor.
};

/// One place where a parameter becomes weights of a layer.
struct ParameterUse {
  enum class Kind : std::uint8_t {
    direct,
    constrained,
    repeated,  ///< The layer has several copies of each value.
    absorbed,  ///< It is folded into a matrix, which could learn the same without it.
  };

  std::string tensor;
  std::size_t place = 0;  ///< Identifies an input of a node. One node may make several layers.
  Kind kind = Kind::direct;
  TensorOrigin slice{};       ///< As in `Provenance`.
  bool stands_alone = false;  ///< It scales or shifts values, and is no part of a linear layer or a norm.
};

/// What is known of a file's parameters besides their uses in layers.
struct FileParameters {
  std::set<std::string> declared{};  ///< The exporter says that these were trained.
  std::set<std::string> likely{};    ///< As in `Model::likely_parameters`.
  /// Tensors of one value throughout, as before any training. The exporter may have merged several into one.
  std::set<std::string> maybe_merged{};
  std::set<std::string> read{};  ///< The parameters that some node with a computed result reads.
  /// The parameters that such a node reads without making trained weights of them.
  std::set<std::string> read_as_fixed{};
  /// The first states and peepholes. They stay as they are, so a module need not get them back.
  std::set<std::string> kept{};
  bool has_attention = false;
};

}  // namespace flatnet::onnx
