// Reads the bytes of a file or a pipe, gzipped or not. The path `-` means standard input.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/file_writer.hpp"
#include "flatnet/export.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace flatnet {

/// The most that flatnet holds of one file at a time, after decompression.
inline constexpr std::size_t largest_file = (std::size_t{4} << 30) - 1;

class FileReader {
 public:
  explicit FileReader(const std::filesystem::path& path);

  /// Returns the file's name for messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Returns the bytes that come next: at least `count`, unless the file ends first. They are valid until
  /// the next `peek`.
  std::string_view peek(std::size_t count);
  void skip(std::size_t count) { start_ += count; }
  /// Returns nothing for a pipe or for gzipped data, whose size is not known ahead.
  [[nodiscard]] std::optional<std::size_t> bytes_left() const;
  /// Throws if the file is known to be too large to hold whole.
  void check_fits() const;

  /// Writes the bytes that are left to `copy`. Returns false if a write fails, with the cause in `errno`.
  /// Throws if the file has more than `most` bytes.
  bool copy_to(const platform::File& copy, std::size_t most);

  /// Allows `read_at` in place of `peek`, and returns the number of bytes left. A pipe or gzipped data is
  /// first copied to a temporary file.
  std::size_t make_seekable();
  /// `offset` counts from the place at which `make_seekable` was called.
  void read_at(std::size_t offset, std::span<char> bytes) const;

 private:
  friend std::string read_file(const std::filesystem::path& path);

  /// Returns how many unpacked bytes have been skipped.
  [[nodiscard]] std::size_t position() const { return unpacked_ - (buffer_.size() - start_); }
  void fill();
  [[noreturn]] void reject(const std::string& cause) const;

  std::string name_;
  int descriptor_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  platform::File spool_;
  std::optional<std::size_t> size_;
  std::string buffer_;
  std::size_t start_ = 0;
  std::size_t unpacked_ = 0;
  std::size_t origin_ = 0;
  bool ended_ = false;
};

/// Returns a whole file, gzipped or not.
FLATNET_INTERNAL std::string read_file(const std::filesystem::path& path);

}  // namespace flatnet
