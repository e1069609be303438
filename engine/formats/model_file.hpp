// flatnet's own format for models and checkpoints: a safetensors file whose metadata describes the layers in
// JSON.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "flatnet/network.hpp"

namespace flatnet {

/// `model_bytes` and `read_model` work in memory, and use `path` only in messages.
void write_model(const Network& network, const std::filesystem::path& path);
FLATNET_INTERNAL std::string model_bytes(const Network& network, const std::filesystem::path& path);
FLATNET_INTERNAL Network read_model(const std::filesystem::path& path, std::string bytes);

std::string labels_to_json(const Labels& labels);
Labels labels_from_json(std::string_view text);
std::string unknowns_to_json(const Unknowns& unknowns);
Unknowns unknowns_from_json(std::string_view text);
std::string range_to_json(const InputRange& range);
InputRange range_from_json(std::string_view text);
FLATNET_INTERNAL std::string reading_to_json(const Reading& reading);
FLATNET_INTERNAL Reading reading_from_json(std::string_view text);

}  // namespace flatnet
