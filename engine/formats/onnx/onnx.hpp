// ONNX import and export, as the rest of the engine sees them. `import.cpp` and `export.cpp` tell how each
// works.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "flatnet/network.hpp"

namespace flatnet {

/// The only folder from which external weights may be read. A model that is loaded from memory has none.
using WeightFolder = std::optional<std::filesystem::path>;

/// `outputs` names the graph's outputs that the network is to compute. If it is empty, all are computed.
Network import_onnx(std::string bytes, const WeightFolder& folder,
                    const std::vector<std::string>& outputs = {});
std::string export_onnx(const Network& network);

}  // namespace flatnet
