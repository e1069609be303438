#include "formats/text.hpp"

#include <iconv.h>

#include <cstdint>
#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"

namespace flatnet {

TextReader::TextReader(FileReader file, std::string encoding)
    : file_(std::move(file)), encoding_(std::move(encoding)), converter_(nullptr, iconv_close) {
  const std::string_view start = file_.peek(3);
  if (start.starts_with("\xEF\xBB\xBF")) {
    file_.skip(3);
    return;
  }
  if (encoding_.empty() && (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")))
    encoding_ = "UTF-16";
  if (encoding_.empty()) return;
  iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    fail("this system cannot convert {} from the encoding {}; 'iconv -l' lists those that it can",
         file_.name(), quote(encoding_));
  converter_.reset(converter);
}

std::string_view TextReader::peek(std::size_t bytes) {
  if (!converter_) return file_.peek(bytes);
  constexpr std::size_t longest_letter = 4;
  for (std::string_view raw;
       converted_.size() - start_ < bytes && !(raw = file_.peek(longest_letter)).empty();) {
    converted_.erase(0, std::exchange(start_, 0));
    std::size_t unread = raw.size();
    std::size_t capacity = longest_letter * raw.size();
    converted_.resize(converted_.size() + capacity);
    char* in = const_cast<char*>(raw.data());
    char* out = converted_.data() + converted_.size() - capacity;
    iconv(converter_.get(), &in, &unread, &out, &capacity);
    if (unread == raw.size())
      fail("{} is not {} text throughout, or is cut short", file_.name(), printable(encoding_));
    converted_.resize(converted_.size() - capacity);
    file_.skip(raw.size() - unread);
  }
  return std::string_view(converted_).substr(start_);
}

std::string_view TextReader::peek_lines(std::size_t bytes) {
  for (;; bytes *= 2) {
    std::string_view text = peek(bytes);
    if (text.size() < bytes) return text;
    // A last CR may be the first half of a CR LF.
    if (text.ends_with('\r')) text.remove_suffix(1);
    const std::size_t last = text.find_last_of("\r\n");
    if (last != std::string_view::npos) return text.substr(0, last + 1);
    if (text.size() > longest_row)
      fail("{} has a line past the limit of {}", file_.name(), bytes_text(longest_row));
  }
}

void TextReader::skip(std::size_t bytes) {
  if (converter_) {
    start_ += bytes;
  } else {
    file_.skip(bytes);
  }
}

}  // namespace flatnet
