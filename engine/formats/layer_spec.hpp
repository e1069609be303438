// Parses the short text form of layers, such as `conv32x3:relu,maxpool2,10:softmax`, and of an input's shape.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "flatnet/network.hpp"

namespace flatnet {

/// One entry of `layers`: `conv32x3:relu` has the head `conv32x3` and the activation `relu`.
struct LayerSpec {
  std::string head;
  std::string activation;
};

/// Splits the text at the commas outside brackets.
FLATNET_INTERNAL std::vector<LayerSpec> split_layers(const std::string& text);
/// Appends the layers to the builder. `names` are the names of its present values, by which `inputs=` may
/// list them.
FLATNET_INTERNAL void append_layers(NetworkBuilder& builder, const std::vector<LayerSpec>& layers,
                                    const std::vector<std::string>& names = {});
/// Whether one of the layers works across the steps of a sequence, so that the input must be one.
bool reads_sequence(const std::vector<LayerSpec>& layers);
/// Returns the shape of the input. An array cannot tell a sequence from an image of one channel, so that is
/// [steps, values] if the layers read a sequence.
FLATNET_INTERNAL Shape as_read_by(const std::vector<LayerSpec>& layers, Shape stored);
/// Whether a row of [channels, length] is a signal to these layers, and no image. They must start with a
/// window, and either the row is far longer than it is high, or that window fits only along its length.
bool reads_signals(const std::vector<LayerSpec>& layers, std::size_t channels, std::size_t length);
/// Returns the layer that computes the outputs, which is the last but for a final `last` or `first`. A cell
/// gets its own activation. The result is empty if there are no layers.
LayerSpec output_layer(const std::vector<LayerSpec>& layers);
bool starts_with_encoding(const std::vector<LayerSpec>& layers);
/// Returns the scaling, changed for the inputs that the first layers encode. An embedding needs its numbers
/// as they are, and the other encodings need [0, 1]. `lowest` and `highest` give each channel's range.
Scaling suited_to_encodings(Scaling scaling, Shape input, const std::vector<LayerSpec>& layers,
                            const std::vector<std::string>& names, std::span<const double> lowest,
                            std::span<const double> highest);

/// Parses `N`, `HxW` or `CxHxW`.
FLATNET_INTERNAL Shape parse_shape(const std::string& text);

}  // namespace flatnet
