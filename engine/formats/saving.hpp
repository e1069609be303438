#pragma once

#include <filesystem>

#include "flatnet/network.hpp"

namespace flatnet {

/// Whether its extension is that of a programming language.
bool names_source_code(const std::filesystem::path& path);

/// Throws as `save` would if the format that the name picks cannot hold this network. It writes nothing.
void check_format_holds(const Network& network, const std::filesystem::path& path);

}  // namespace flatnet
