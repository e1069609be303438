#pragma once

#include <span>
#include <string>
#include <vector>

#include "flatnet/network.hpp"

namespace flatnet::table {

/// One entry of `layers`: `conv32x3:relu` has the head `conv32x3` and the activation `relu`.
struct LayerSpec {
  std::string head;
  std::string activation;
};

std::vector<LayerSpec> split_layers(const std::string& text);
/// `names` are those of the builder's present values, if they have any.
void append_layers(NetworkBuilder& builder, const std::vector<LayerSpec>& layers,
                   const std::vector<std::string>& names = {});
bool starts_with_encoding(const std::vector<LayerSpec>& layers);
/// Changes the scaling of the inputs that the first layers encode. An embedding needs its numbers as they
/// are, and the other encodings need [0, 1].
Scaling suited_to_encodings(Scaling scaling, Shape input, const std::vector<LayerSpec>& layers,
                            const std::vector<std::string>& names, std::span<const double> lowest,
                            std::span<const double> highest);

/// `N`, `HxW` or `CxHxW`.
Shape parse_shape(const std::string& text);

}  // namespace flatnet::table
