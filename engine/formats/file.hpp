#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/file_writer.hpp"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace flatnet {

/// The most that flatnet holds of one file at a time, after decompression.
inline constexpr std::size_t largest_file = (std::size_t{4} << 30) - 1;

/// Reads a file from front to back, gzipped or not. `-` is standard input.
class FileReader {
 public:
  explicit FileReader(const std::filesystem::path& path);

  /// For messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// The bytes that come next: at least `count`, unless the file ends first. Valid until the next `peek`.
  std::string_view peek(std::size_t count);
  void skip(std::size_t count) { start_ += count; }
  /// Of a plain file. Those of a pipe or of gzipped data are not known ahead.
  [[nodiscard]] std::optional<std::size_t> bytes_left() const;
  /// Throws if the file is known to be too large to hold whole.
  void check_fits() const;

  /// Allows `read_at` in place of `peek`, and returns the bytes left. What cannot seek goes to a temporary
  /// file.
  std::size_t make_seekable();
  /// `offset` counts from the place at which `make_seekable` was called.
  void read_at(std::size_t offset, std::span<char> bytes) const;

 private:
  friend std::string read_file(const std::filesystem::path& path);

  void fill();
  [[noreturn]] void reject(const std::string& cause) const;

  std::string name_;
  int descriptor_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> spool_;
  std::optional<std::size_t> size_;
  std::string buffer_;
  std::size_t start_ = 0;
  std::size_t unpacked_ = 0;
  std::size_t origin_ = 0;
  bool ended_ = false;
};

/// A whole file, gzipped or not.
std::string read_file(const std::filesystem::path& path);

}  // namespace flatnet
