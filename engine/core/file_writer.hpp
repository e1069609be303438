#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

namespace flatnet {

/// What `errno` stands for.
std::string last_error();

/// Writes under a temporary name, and takes the place of `path` only on `commit`. What a killed process
/// leaves is removed by the next writer in that folder. Like `fopen`, it refuses a write-protected file.
class FileWriter {
 public:
  explicit FileWriter(const std::filesystem::path& path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(std::string_view bytes);
  /// Writes over the first bytes, for a header that counts what follows it.
  void rewrite_start(std::string_view bytes);
  void commit();

 private:
  void open_temporary();
  [[noreturn]] void reject() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty for a pipe or a device, which is written in place.
  std::filesystem::perms permissions_ = std::filesystem::perms::unknown;  ///< Of the file to be replaced.
  std::FILE* file_ = nullptr;
};

}  // namespace flatnet
