#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace flatnet {

/// Records of nothing but delimiters that stand above another record.
struct EmptyRows {
  std::size_t count = 0;
  std::size_t first_line = 0;

  void add(const EmptyRows& later) {
    if (count == 0) first_line = later.first_line;
    count += later.count;
  }
};

/// The trimmed fields of delimited text, without blank records and comments after `# ` or `% `.
class Records {
 public:
  Records() = default;
  /// Reads up to `most` records. A space as the delimiter stands for any run of blanks.
  Records(std::string_view text, char delimiter, std::size_t most);

  [[nodiscard]] std::size_t size() const { return lines_.size(); }
  [[nodiscard]] std::size_t bytes() const {
    return text_.size() + sizeof(std::uint32_t) * (ends_.size() + 3 * size());
  }
  [[nodiscard]] std::size_t width(std::size_t record) const { return starts_[record + 1] - starts_[record]; }
  /// Without the empty fields at its end.
  [[nodiscard]] std::size_t used_width(std::size_t record) const;
  /// Empty past the record's end.
  [[nodiscard]] std::string_view field(std::size_t record, std::size_t column) const {
    if (column >= width(record)) return {};
    const std::size_t index = starts_[record] + column;
    return {text_.data() + ends_[index], ends_[index + 1] - ends_[index]};
  }
  [[nodiscard]] std::size_t line(std::size_t record) const { return lines_[record]; }
  /// The line on which a record with misplaced quotes starts, which ended the reading; otherwise 0.
  [[nodiscard]] std::size_t bad_line() const { return bad_line_; }
  [[nodiscard]] const EmptyRows& empty_rows() const { return empty_rows_; }
  /// The text of the last comment above the first record.
  [[nodiscard]] const std::string& top_comment() const { return top_comment_; }
  /// The line of the last comment that would have so many fields as a record; otherwise 0.
  [[nodiscard]] std::size_t comment_line(std::size_t width) const {
    return comment_lines_.contains(width) ? comment_lines_.at(width) : 0;
  }
  /// A copy of these records.
  [[nodiscard]] Records only(std::span<const std::int64_t> records) const;

 private:
  friend class RecordParser;

  void add_field(std::string_view text);
  void end_record(std::size_t line);

  std::string text_;
  std::string top_comment_;
  std::map<std::size_t, std::size_t> comment_lines_;
  std::vector<std::uint32_t> ends_{0};
  std::vector<std::uint32_t> starts_{0};
  std::vector<std::size_t> lines_;
  std::size_t bad_line_ = 0;
  EmptyRows empty_rows_;
};

/// Parses a text a piece at a time.
class RecordParser {
 public:
  explicit RecordParser(char delimiter) : delimiter_(delimiter) {}

  /// Adds to `records` from whole lines until it has `most`, and returns the bytes that it took.
  std::size_t feed(std::string_view lines, Records& records, std::size_t most);
  /// At the end of the text.
  void finish(Records& records) const;

 private:
  void end_record(Records& records);
  /// False at a misplaced quote.
  bool parse(std::string_view line, Records& records);
  [[nodiscard]] bool is_comment(std::string_view line) const;

  char delimiter_;
  std::optional<std::string> quoted_;  ///< The text so far of a field whose quotes are still open.
  EmptyRows pending_;
  std::size_t line_ = 0;
  std::size_t record_line_ = 1;
  std::size_t record_bytes_ = 0;
};

}  // namespace flatnet
