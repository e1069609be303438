// Saves a file atomically: a reader finds the old file or the whole new one, even after a crash.
#pragma once

#include <filesystem>
#include <string_view>

#include "core/platform/files.hpp"
#include "flatnet/export.h"

namespace flatnet {

/// Writes to a temporary file, which replaces `path` only on `commit`. The next writer in that folder removes
/// what a killed process has left. Like `fopen`, it refuses a write-protected file.
class FLATNET_INTERNAL FileWriter {
 public:
  explicit FileWriter(const std::filesystem::path& path);
  ~FileWriter();

  void write(std::string_view bytes);
  /// Writes over the first bytes, for a header that counts what follows it.
  void rewrite_start(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void reject(const std::string& cause) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty for a pipe or a device, which is written in place.
  std::filesystem::perms permissions_ = std::filesystem::perms::unknown;  ///< Of the file to be replaced.
  platform::File file_;
};

}  // namespace flatnet
