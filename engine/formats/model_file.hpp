#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "flatnet/network.hpp"

namespace flatnet {

/// flatnet's own format. `bytes` are the content of `path`, which only errors mention.
void write_model(const Network& network, const std::filesystem::path& path);
std::string model_bytes(const Network& network, const std::filesystem::path& path);
Network read_model(const std::filesystem::path& path, std::string bytes);

std::string labels_to_json(const Labels& labels);
Labels labels_from_json(std::string_view text);
std::string unknowns_to_json(const Unknowns& unknowns);
Unknowns unknowns_from_json(std::string_view text);
std::string reading_to_json(const Reading& reading);
Reading reading_from_json(std::string_view text);

}  // namespace flatnet
