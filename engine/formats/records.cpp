#include "formats/records.hpp"

#include <csv.h>

#include <algorithm>
#include <memory>

#include "formats/numbers.hpp"

namespace flatnet {

Records::Records(std::string_view text, char delimiter, std::size_t most) : delimiter_(delimiter) {
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(delimiter));
  // The library's buffer grows by this much at a time, so a tiny step would make a huge field quadratic.
  csv_set_blk_size(&parser, std::max<std::size_t>(4096, text.size() / 64));
  const auto on_field = [](void* bytes, std::size_t size, void* self) {
    static_cast<Records*>(self)->end_field({static_cast<const char*>(bytes), size});
  };
  const auto on_record = [](int /*terminator*/, void* self) { static_cast<Records*>(self)->end_record(); };

  // A line at a time, to know where each record starts.
  while (!text.empty() && size() < most) {
    auto length = static_cast<std::size_t>(
        std::ranges::find_if(text, [](char c) { return c == '\r' || c == '\n'; }) - text.begin());
    length = std::min(text.size(), length + (text.substr(length).starts_with("\r\n") ? 2 : 1));
    const bool between_records = record_line_ > line_;
    ++line_;
    if (between_records && text.starts_with('#') &&
        text.substr(1, 1).find_first_not_of(" #\r\n") == std::string_view::npos) {
      if (size() == 0) top_comment_ = text.substr(1, length - 1);
      ++record_line_;
    } else if (csv_parse(&parser, text.data(), length, on_field, on_record, this) != length) {
      bad_line_ = record_line_;
      return;
    }
    text.remove_prefix(length);
  }
  if (csv_fini(&parser, on_field, on_record, this) != 0) bad_line_ = record_line_;
}

std::string_view Records::field(std::size_t record, std::size_t column) const {
  if (column >= width(record)) return {};
  const std::size_t index = starts_[record] + column;
  return std::string_view(text_).substr(ends_[index], ends_[index + 1] - ends_[index]);
}

void Records::end_field(std::string_view text) {
  if (delimiter_ == ' ' && text.empty()) return;
  text_ += trimmed(text);
  ends_.push_back(static_cast<std::uint32_t>(text_.size()));
}

void Records::end_record() {
  if (ends_[starts_.back()] == text_.size()) {
    ends_.resize(starts_.back() + 1);
  } else {
    starts_.push_back(static_cast<std::uint32_t>(ends_.size() - 1));
    lines_.push_back(record_line_);
  }
  record_line_ = line_ + 1;
}

}  // namespace flatnet
