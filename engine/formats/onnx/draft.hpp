#pragma once

#include <optional>
#include <vector>

#include "flatnet/network.hpp"

namespace flatnet::onnx {

/// x * factor + shift. The extra digits give back a scaler's exact offset, as -shift / factor.
struct Affine {
  long double factor = 1;
  long double shift = 0;

  [[nodiscard]] Affine after(const Affine& first) const {
    return {first.factor * factor, first.shift * factor + shift};
  }
};

/// A layer as one node or less made it.
struct DraftLayer {
  Layer layer{};
  std::vector<double> weights{};  ///< Of a dense layer or a convolution.
  /// For each channel of a kind that has them; one if an activation is an affine map.
  std::vector<Affine> affines{};
  bool folds = false;  ///< It belongs to its source's weights, as a bias does, even at the output.
  Shape shape{};
};

using Draft = std::vector<DraftLayer>;

/// The leanest network that computes layer `output`.
Network finish(Draft draft, std::size_t output, DType precision);

}  // namespace flatnet::onnx
