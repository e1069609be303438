#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "flatnet/network.hpp"

namespace flatnet {

/// External weights are read from here, and from nowhere else. A model that comes from memory has none.
using WeightFolder = std::optional<std::filesystem::path>;

Network import_onnx(std::string bytes, const WeightFolder& folder,
                    const std::vector<std::string>& outputs = {});
std::string export_onnx(const Network& network);

}  // namespace flatnet
