// ONNX import and export, as the rest of the engine sees them. `import.cpp` and `export.cpp` tell how each
// works.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "flatnet/files.hpp"

namespace flatnet {

/// The only folder from which external weights may be read. A model that is loaded from memory has none.
using WeightFolder = std::optional<std::filesystem::path>;

Network import_onnx(std::string bytes, const WeightFolder& folder, const LoadOptions& options = {});
std::string export_onnx(const Network& network);

}  // namespace flatnet
