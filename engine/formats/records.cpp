#include "formats/records.hpp"

#include <csv.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "formats/numbers.hpp"
#include "formats/text.hpp"

namespace flatnet {

Records::Records(std::string_view text, char delimiter, std::size_t most) {
  RecordParser parser(delimiter);
  if (parser.feed(text, *this, most) == text.size()) parser.finish(*this);
}

std::size_t Records::used_width(std::size_t record) const {
  std::size_t end = width(record);
  while (field(record, end - 1).empty()) --end;
  return end;
}

void Records::add_field(std::string_view text) {
  text_ += text;
  ends_.push_back(static_cast<std::uint32_t>(text_.size()));
}

void Records::end_record(std::size_t line) {
  starts_.push_back(static_cast<std::uint32_t>(ends_.size() - 1));
  lines_.push_back(line);
}

Records Records::only(std::span<const std::int64_t> records) const {
  Records some;
  for (const std::size_t record : records) {
    for (std::size_t column = 0; column < width(record); ++column) some.add_field(field(record, column));
    some.end_record(line(record));
  }
  return some;
}

RecordParser::RecordParser(char delimiter)
    : delimiter_(delimiter), parser_(new csv_parser{}, [](csv_parser* parser) {
        csv_free(parser);
        delete parser;
      }) {
  csv_init(parser_.get(), CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
  csv_set_delim(parser_.get(), static_cast<unsigned char>(delimiter));
  // The library's buffer grows by this much at a time, so a tiny step would make a huge field quadratic.
  csv_set_blk_size(parser_.get(), longest_row / 64);
}

// A spreadsheet writes #### for a number that is too wide for its column.
bool RecordParser::is_comment(std::string_view line) const {
  if (!line.starts_with('#') && !line.starts_with('%')) return false;
  const std::size_t after = std::min(line.find_first_not_of(line[0]), line.size());
  if (delimiter_ != ' ' && line.substr(after).starts_with(delimiter_)) return false;
  return line.substr(1, 1).find_first_not_of(" #%\r\n") == std::string_view::npos;
}

bool RecordParser::parse(std::string_view line, bool starts_record) {
  const bool has_quotes = line.find('"') != std::string_view::npos;
  if (starts_record && !has_quotes && delimiter_ != ' ' && line.find(delimiter_) != std::string_view::npos) {
    // Most lines are like this, and the library would look at each of their bytes in turn.
    while (line.ends_with('\n') || line.ends_with('\r')) line.remove_suffix(1);
    for (std::size_t start = 0, end = 0; start <= line.size(); start = end + 1) {
      end = std::min(line.find(delimiter_, start), line.size());
      records_->add_field(trimmed(line.substr(start, end - start)));
    }
    end_record(0, this);
    return true;
  }
  // R's write.table escapes a quote with a backslash.
  std::string doubled;
  if (delimiter_ == ' ' && has_quotes)
    line = doubled = boost::replace_all_copy(std::string(line), "\\\"", "\"\"");
  return csv_parse(parser_.get(), line.data(), line.size(), end_field, end_record, this) == line.size();
}

// A line at a time, to know where each record starts.
std::size_t RecordParser::feed(std::string_view lines, Records& records, std::size_t most) {
  records_ = &records;
  std::size_t start = 0;
  std::size_t line_feed = lines.find('\n');
  while (start < lines.size() && records.size() < most) {
    if (line_feed < start) line_feed = lines.find('\n', start);
    const std::size_t end = std::min(lines.substr(0, line_feed).find('\r', start), line_feed);
    const std::size_t next =
        end == std::string_view::npos ? lines.size() : end + (end + 1 == line_feed ? 2 : 1);
    const std::string_view line = lines.substr(start, next - start);
    const bool between_records = record_line_ > line_;
    ++line_;
    record_bytes_ = (between_records ? 0 : record_bytes_) + line.size();
    if (between_records && is_comment(line)) {
      if (records.size() == 0) records.top_comment_ = line.substr(1);
      bool quoted = false;
      std::size_t width = 1;
      for (const char letter : line) {
        quoted ^= letter == '"';
        width += !quoted && letter == delimiter_ ? 1 : 0;
      }
      records.comment_lines_[width] = record_line_++;
    } else if ((!between_records && record_bytes_ > longest_row) || !parse(line, between_records)) {
      records.bad_line_ = record_line_;
      break;
    }
    start = next;
  }
  return start;
}

void RecordParser::finish(Records& records) {
  records_ = &records;
  if (csv_fini(parser_.get(), end_field, end_record, this) != 0) records.bad_line_ = record_line_;
}

void RecordParser::end_field(void* bytes, std::size_t size, void* self) {
  const auto& parser = *static_cast<RecordParser*>(self);
  if (parser.delimiter_ == ' ' && bytes == nullptr) return;
  parser.records_->add_field(trimmed({static_cast<const char*>(bytes), size}));
}

void RecordParser::end_record(int /*terminator*/, void* self) {
  auto& parser = *static_cast<RecordParser*>(self);
  Records& records = *parser.records_;
  const std::size_t first = records.starts_.back();
  if (records.ends_[first] == records.text_.size()) {
    if (records.ends_.size() > first + 1) parser.pending_.add({1, parser.record_line_});
    records.ends_.resize(first + 1);
  } else {
    records.end_record(parser.record_line_);
    records.empty_rows_.add(std::exchange(parser.pending_, {}));
  }
  parser.record_line_ = parser.line_ + 1;
}

}  // namespace flatnet
