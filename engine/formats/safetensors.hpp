#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "flatnet/types.hpp"

namespace flatnet {

/// A safetensors file of one-dimensional arrays of one type. Its metadata also holds a checksum of the rest.
struct Archive {
  /// The one array that does not have `type`.
  static constexpr const char* always_float64 = "curvature";

  std::map<std::string, std::string> metadata;
  std::map<std::string, std::vector<double>> arrays;
  DType type = DType::f32;
};

void write_archive(const Archive& archive, const std::filesystem::path& path);
/// The content of such a file. Only errors mention `path`.
std::string archive_bytes(const Archive& archive, const std::filesystem::path& path);
/// Throws an error that gives the cause, but not the file's name.
Archive parse_archive(std::string content);

/// Whether text can be stored: metadata is UTF-8.
bool is_utf8(const std::string& text);

}  // namespace flatnet
