// Reads a text file in whole lines, and converts them to UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/file.hpp"

namespace flatnet {

/// The most bytes that one row of a table may take.
inline constexpr std::size_t longest_row = std::size_t{32} << 20;

/// Without an `encoding`, the file is UTF-8, or UTF-16 if it starts with that byte order mark. The mark is
/// never part of the lines.
class TextReader {
 public:
  explicit TextReader(FileReader file, std::string encoding = "");

  [[nodiscard]] const FileReader& file() const { return file_; }
  /// Returns the next whole lines, about `bytes` of them or more. The result is empty only at the end of the
  /// file, and is valid until the next call.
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
