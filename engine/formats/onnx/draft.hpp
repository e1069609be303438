#pragma once

#include <span>
#include <vector>

#include "flatnet/network.hpp"
#include "formats/onnx/parameters.hpp"

namespace flatnet::onnx {

/// x * factor + shift. The extra digits give back a scaler's exact offset, as -shift / factor.
struct Affine {
  long double factor = 1;
  long double shift = 0;

  bool operator==(const Affine&) const = default;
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
  /// Until the draft is finished, the offsets are the file's own shifts.
  LayerOrigin origin{};
  Shape shape{};
  std::vector<ParameterUse> uses{};
};

using Draft = std::vector<DraftLayer>;

/// These follow a fold in the origins: of a map of each channel into the layer before it, or after it.
void note_fold_after(DraftLayer& layer, const DraftLayer& map);
void note_fold_before(DraftLayer& matrix, const DraftLayer& map);
/// The origin of a finished layer with these weights.
LayerOrigin finished_origin(const DraftLayer& layer, Shape input, std::span<const double> weights);

/// Follows a fold in the uses of parameters.
void note_uses_folded(DraftLayer& layer, const DraftLayer& map, bool is_absorbed);
/// Returns a note for each layer that it freezes, and for each other way in which training leaves the file.
std::vector<std::string> freeze_what_cannot_train(Draft& draft, const FileParameters& parameters);

/// The leanest network that computes layer `output`. It adds the layers and the notes to the `origin`.
Network finish(Draft draft, std::size_t output, DType precision, Origin origin,
               const FileParameters& parameters);

}  // namespace flatnet::onnx
