#include "formats/records.hpp"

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
  while (end > 0 && field(record, end - 1).empty()) --end;
  return end;
}

void Records::add_field(std::string_view text) {
  text_ += text;
  text_ += ' ';
  ends_.push_back(static_cast<std::uint32_t>(text_.size()));
}

void Records::add_plain_fields(std::string_view line, char delimiter) {
  for (std::size_t at = line.find(delimiter); at != std::string_view::npos; at = line.find(delimiter, at + 1))
    ends_.push_back(static_cast<std::uint32_t>(text_.size() + at + 1));
  add_field(line);
}

void Records::reserve(std::size_t bytes, std::size_t fields) {
  text_.reserve(bytes);
  ends_.reserve(fields + 1);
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

// A line that starts with ####, followed by a delimiter, is no comment: a spreadsheet writes that for a
// number too wide for its column.
bool RecordParser::starts_like_comment(std::string_view line) const {
  if (!line.starts_with('#') && !line.starts_with('%')) return false;
  const std::size_t after = std::min(line.find_first_not_of(line[0]), line.size());
  if (delimiter_ != ' ' && line.substr(after).starts_with(delimiter_)) return false;
  return line.substr(1, 1).find_first_not_of(" #%\r\n") == std::string_view::npos;
}

// Where the first column holds numbers or dates, such a line is a row that someone has commented out.
bool RecordParser::is_row(std::string_view line) {
  if (record_line_ < rules_.first_line || delimiter_ == ' ') return false;
  Records own;
  if (!RecordParser(delimiter_).parse(line, own) || own.size() == 0 || own.width(0) != rules_.width)
    return false;
  bool has_number = false;
  for (std::size_t column = 1; column < rules_.width; ++column) has_number |= is_number(own.field(0, column));
  // A spreadsheet pads a comment with empty cells.
  const bool is_filled =
      rules_.has_numbers ? has_number : own.used_width(0) > 1 || (rules_.width == 1 && rules_.keeps_empty);
  const bool kept = rules_.starts_with_text && is_filled;
  if (rules_.starts_with_text || has_number)
    (kept ? doubtful_.comments_kept : doubtful_.comments_left_out).add({1, record_line_});
  return kept;
}

bool RecordParser::parse(std::string_view line, Records& records) {
  const bool has_quotes = line.find('"') != std::string_view::npos;
  // R's write.table escapes a quote with a backslash.
  std::string doubled;
  if (delimiter_ == ' ' && has_quotes)
    line = doubled = boost::replace_all_copy(std::string(line), "\\\"", "\"\"");
  const std::string_view text = line.substr(0, line.find_last_not_of("\r\n") + 1);
  // This loop has no exit, so it is vectorised.
  unsigned char is_special = quoted_ || text.empty() || delimiter_ == ' ' ? 1 : 0;
  const char delimiter = delimiter_;
  for (const char letter : text)
    is_special |= letter != delimiter && (static_cast<signed char>(letter) <= ' ' || letter == '"') ? 1 : 0;
  if (is_special == 0) {
    records.add_plain_fields(text, delimiter_);
    end_record(records);
    return true;
  }
  const auto past_blanks = [&](std::size_t at) {
    while (at < text.size() && (text[at] == ' ' || text[at] == '\t') && text[at] != delimiter_) ++at;
    return at;
  };
  const bool is_blank = !quoted_ && past_blanks(0) == text.size();
  for (std::size_t at = 0; !is_blank && at <= text.size(); ++at) {
    if (!quoted_) {
      at = past_blanks(at);
      if (!text.substr(at).starts_with('"')) {
        const std::string_view field = text.substr(at, text.find(delimiter_, at) - at);
        if (has_quotes && field.find('"') != std::string_view::npos) return false;
        if (delimiter_ != ' ' || !field.empty()) records.add_field(trimmed(field));
        at += field.size();
        continue;
      }
      quoted_.emplace();
      ++at;
    }
    const std::size_t quote = text.find('"', at);
    quoted_->append(line.substr(at, quote - at));
    // The field goes on in the next line.
    if (quote == std::string_view::npos) return true;
    at = quote + 1;
    if (text.substr(at).starts_with('"')) {
      quoted_->push_back('"');
      continue;
    }
    at = past_blanks(at);
    if (at < text.size() && text[at] != delimiter_) return false;
    records.add_field(trimmed(*quoted_));
    quoted_.reset();
  }
  end_record(records);
  return true;
}

// This takes a line at a time, so that it knows the line on which each record starts.
std::size_t RecordParser::feed(std::string_view lines, Records& records, std::size_t most) {
  std::size_t start = 0;
  std::size_t line_feed = lines.find('\n');
  while (start < lines.size() && records.size() < most) {
    if (line_feed < start) line_feed = lines.find('\n', start);
    const std::size_t end = std::min(lines.substr(0, line_feed).find('\r', start), line_feed);
    const std::size_t next =
        end == std::string_view::npos ? lines.size() : end + (end + 1 == line_feed ? 2 : 1);
    const std::string_view line = lines.substr(start, next - start);
    const bool between_records = record_line_ > line_;
    // Only a further line shows that the blank lines in a single column were gaps, and not the file's end.
    if (rules_.keeps_empty && pending_.count > 0 &&
        line.find_first_not_of(" \t\r\n") != std::string_view::npos) {
      --pending_.count;
      add_empty_row(records, pending_.first_line++);
      continue;
    }
    ++line_;
    record_bytes_ = (between_records ? 0 : record_bytes_) + line.size();
    // On Windows, Python's csv module often ends its lines with \r\r\n.
    if (std::exchange(after_bare_return_, line.ends_with('\r')) && between_records && line == "\r\n") {
      ++record_line_;
    } else if (between_records && starts_like_comment(line) && !is_row(line)) {
      if (records.size() == 0) {
        records.top_comment_ = line.substr(1);
        records.top_comment_line_ = line_;
      }
      ++record_line_;
    } else if ((!between_records && record_bytes_ > longest_row) || !parse(line, records)) {
      records.bad_line_ = record_line_;
      break;
    }
    start = next;
  }
  return start;
}

void RecordParser::finish(Records& records) const {
  if (quoted_) records.bad_line_ = record_line_;
}

void RecordParser::add_empty_row(Records& records, std::size_t line) {
  for (std::size_t column = 0; column < rules_.width; ++column) records.add_field("");
  records.end_record(line);
  doubtful_.empty_kept.add({1, line});
}

void RecordParser::end_record(Records& records) {
  const std::size_t first = records.starts_.back();
  const std::size_t fields = records.ends_.size() - first - 1;
  if (records.ends_[first] + fields == records.text_.size()) {
    const bool has_cells = fields > 0;
    records.ends_.resize(first + 1);
    records.text_.resize(records.ends_.back());
    if (record_line_ >= rules_.first_line && has_cells && rules_.keeps_empty) {
      add_empty_row(records, record_line_);
    } else if (record_line_ >= rules_.first_line && (has_cells || rules_.width == 1)) {
      pending_.add({1, record_line_});
      if (has_cells) pending_with_cells_.add({1, record_line_});
    }
  } else {
    records.end_record(record_line_);
    doubtful_.empty_left_out.add(std::exchange(pending_, {}));
    doubtful_.empty_between.add(std::exchange(pending_with_cells_, {}));
  }
  record_line_ = line_ + 1;
}

}  // namespace flatnet
