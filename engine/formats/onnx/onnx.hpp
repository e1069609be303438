#pragma once

#include <filesystem>
#include <string>

#include "flatnet/network.hpp"

namespace flatnet {

/// External weights are read from `folder`, and from nowhere else.
Network import_onnx(std::string bytes, const std::filesystem::path& folder,
                    const std::vector<std::string>& outputs = {});
std::string export_onnx(const Network& network);

}  // namespace flatnet
