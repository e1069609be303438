// Checks that can be made of a model's file name before there is a trained model to save.
#pragma once

#include <filesystem>

#include "flatnet/network.hpp"

namespace flatnet {

/// Whether the path's extension is that of a programming language.
FLATNET_INTERNAL bool names_source_code(const std::filesystem::path& path);

/// Throws as `save` would if the format that the name picks cannot hold this network. It writes nothing.
FLATNET_INTERNAL void check_format_holds(const Network& network, const std::filesystem::path& path);

}  // namespace flatnet
