// The layers that an import has made so far, and the passes that turn them into a finished network.
#pragma once

#include <span>
#include <vector>

#include "flatnet/network.hpp"
#include "formats/onnx/parameters.hpp"

namespace flatnet::onnx {

/// The map x * factor + shift. The extra digits of long double recover a scaler's exact offset, -shift /
/// factor.
struct Affine {
  long double factor = 1;
  long double shift = 0;

  bool operator==(const Affine&) const = default;
  [[nodiscard]] Affine after(const Affine& first) const {
    return {first.factor * factor, first.shift * factor + shift};
  }
};

/// A layer before `simplify` has folded its neighbours into it. It does the work of at most one node.
struct PendingLayer {
  Layer layer{};
  std::vector<double> weights{};  ///< The matrix and biases of a dense layer or a convolution.
  /// The weights of a layer that scales and shifts each channel. An activation has one entry if it is an
  /// affine map.
  std::vector<Affine> affines{};
  /// The layer is part of the one before it, as a bias is, and folds into that even at the output.
  bool folds = false;
  /// Until `finished_origin` is called, `origin.offsets` holds the file's own shifts.
  LayerOrigin origin{};
  Shape shape{};  ///< That of one step, if the layer is a sequence.
  std::vector<ParameterUse> uses{};
  std::size_t steps = 0;  ///< 0 unless the layer is a sequence.
  std::string gate{};     ///< Names a gate of a recurrent operator. Layers of the same gate are tied.

  [[nodiscard]] Shape whole_shape() const { return {shape.channels, shape.height, shape.width, steps}; }
};

using PendingLayers = std::vector<PendingLayer>;

/// These update a layer's origin when a per-channel `map` that comes after it, or before it, is folded into
/// it.
void note_fold_after(PendingLayer& layer, const PendingLayer& map);
void note_fold_before(PendingLayer& matrix, const PendingLayer& map);
/// Returns the origin of a finished layer that has these weights.
LayerOrigin finished_origin(const PendingLayer& layer, Shape input, std::span<const double> weights);

/// Passes the parameter uses of `map` on to the layer that it is folded into.
void note_uses_folded(PendingLayer& layer, const PendingLayer& map, bool is_absorbed);
/// Freezes each layer whose training would break the file's structure. Returns a note for each, and for each
/// other way in which training would differ from training the file's own model.
std::vector<std::string> freeze_what_cannot_train(PendingLayers& layers, const FileParameters& parameters);

/// Gives each layer of a sequence its constants at each step. `roots` are the `last_step` layers that only
/// constants read. It returns the new index of the layer `output`.
std::size_t give_constants_to_steps(PendingLayers& layers, const std::set<std::size_t>& roots,
                                    std::size_t output);

/// Returns the smallest network that computes layer `output`. The network gets `origin`, with the layers'
/// origins and the notes added.
Network simplify(PendingLayers layers, std::size_t output, DType precision, Origin origin,
                 const FileParameters& parameters);

}  // namespace flatnet::onnx
