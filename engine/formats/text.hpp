#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/file.hpp"

namespace flatnet {

/// The most that one row of a table may take.
inline constexpr std::size_t longest_row = std::size_t{32} << 20;

/// A file's lines as UTF-8, without a byte order mark. Without an `encoding`, the file is UTF-8, or UTF-16
/// with such a mark.
class TextReader {
 public:
  explicit TextReader(FileReader file, std::string encoding = "");

  [[nodiscard]] const FileReader& file() const { return file_; }
  /// The whole lines within about the next `bytes` or more; empty only at the end. Valid until the next call.
  std::string_view peek_lines(std::size_t bytes);
  void skip(std::size_t bytes);

 private:
  std::string_view peek(std::size_t bytes);

  FileReader file_;
  std::string encoding_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  std::string converted_;
  std::size_t start_ = 0;
};

}  // namespace flatnet
