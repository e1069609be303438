#pragma once

#include <string>
#include <vector>

#include "flatnet/network.hpp"

namespace flatnet::cli {

/// One entry of `--layers`: `conv32x3:relu` has the head `conv32x3` and the activation `relu`.
struct LayerSpec {
  std::string head;
  std::string activation;
};

std::vector<LayerSpec> split_layers(const std::string& text);
void append_layers(NetworkBuilder& builder, const std::vector<LayerSpec>& layers);

/// `N`, `HxW` or `CxHxW`.
Shape parse_shape(const std::string& text);

}  // namespace flatnet::cli
