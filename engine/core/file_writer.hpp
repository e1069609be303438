#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

namespace flatnet {

/// What `errno` stands for.
std::string last_error();

/// Writes under a temporary name, and takes the place of `path` only on `commit`.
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
  [[noreturn]] void reject() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty for a pipe or a device, which is written in place.
  std::FILE* file_ = nullptr;
};

}  // namespace flatnet
