// The safetensors container in which models and checkpoints are stored.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "flatnet/types.hpp"

namespace flatnet {

/// A safetensors file of one-dimensional arrays of one type. Its metadata also holds a checksum of the rest.
struct Archive {
  /// The name of the one array that is float64 whatever `type` is.
  static constexpr const char* always_float64 = "curvature";

  std::map<std::string, std::string> metadata;
  std::map<std::string, std::vector<double>> arrays;
  DType type = DType::f32;
};

void write_archive(const Archive& archive, const std::filesystem::path& path);
/// Returns the bytes that `write_archive` would write. `path` is only for messages.
std::string archive_bytes(const Archive& archive, const std::filesystem::path& path);
/// Throws an error that gives the cause, but not the file's name.
Archive parse_archive(std::string content);

/// Whether text can be stored: metadata is UTF-8.
bool is_utf8(const std::string& text);

}  // namespace flatnet
