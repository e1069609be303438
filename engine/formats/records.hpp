// Splits delimited text into records and fields, and tells rows from comments and blank lines.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace flatnet {

/// How many lines of some kind a text has, and the first of them.
struct LineCount {
  std::size_t count = 0;
  std::size_t first_line = 0;

  void add(const LineCount& later) {
    if (count == 0) first_line = later.first_line;
    count += later.count;
  }
};

/// The lines among a table's rows that could have been read in another way.
struct DoubtfulLines {
  LineCount empty_kept, empty_left_out;
  LineCount empty_between;  ///< Empty rows left out that have delimiters, such as `,,`, and a row below them.
  LineCount comments_kept, comments_left_out;
};

/// What a parser must know of a table to tell its rows from comments and blank lines.
struct RowRules {
  std::size_t first_line = SIZE_MAX;  ///< No line above this one is a row.
  std::size_t width = 0;              ///< The fields in most records.
  bool starts_with_text = false;      ///< Most cells of the first column are words.
  bool has_numbers = false;
  bool keeps_empty = false;  ///< A row of empty cells is a record.
};

/// The trimmed fields of delimited text, without blank records and comments after `# ` or `% `.
class Records {
 public:
  Records() = default;
  /// Reads up to `most` records. A space as the delimiter stands for any run of blanks.
  Records(std::string_view text, char delimiter, std::size_t most);

  [[nodiscard]] std::size_t size() const { return lines_.size(); }
  [[nodiscard]] std::size_t text_bytes() const { return text_.size(); }
  [[nodiscard]] std::size_t bytes() const {
    return text_.size() + sizeof(std::uint32_t) * (ends_.size() + 3 * size());
  }
  [[nodiscard]] std::size_t width(std::size_t record) const { return starts_[record + 1] - starts_[record]; }
  /// Returns the record's width without the empty fields at its end.
  [[nodiscard]] std::size_t used_width(std::size_t record) const;
  /// Returns "" for a column past the record's end.
  [[nodiscard]] std::string_view field(std::size_t record, std::size_t column) const {
    if (column >= width(record)) return {};
    const std::size_t index = starts_[record] + column;
    return {text_.data() + ends_[index], ends_[index + 1] - ends_[index] - 1};
  }
  [[nodiscard]] std::size_t line(std::size_t record) const { return lines_[record]; }
  /// Returns the first line of the record whose misplaced quotes ended the reading, or 0.
  [[nodiscard]] std::size_t bad_line() const { return bad_line_; }
  /// The text and the line of the last comment above the first record.
  [[nodiscard]] const std::string& top_comment() const { return top_comment_; }
  [[nodiscard]] std::size_t top_comment_line() const { return top_comment_line_; }
  /// Makes room for about so much text and so many fields.
  void reserve(std::size_t bytes, std::size_t fields);
  /// Returns a copy of the listed records.
  [[nodiscard]] Records only(std::span<const std::int64_t> records) const;

 private:
  friend class RecordParser;

  void add_field(std::string_view text);
  /// Adds the fields of a line that needs no unquoting or trimming.
  void add_plain_fields(std::string_view line, char delimiter);
  void end_record(std::size_t line);

  std::string text_;  ///< Each field is followed by one spare byte, so that a plain line can be copied whole.
  std::string top_comment_;
  std::size_t top_comment_line_ = 0;
  std::vector<std::uint32_t> ends_{0};
  std::vector<std::uint32_t> starts_{0};
  std::vector<std::size_t> lines_;
  std::size_t bad_line_ = 0;
};

/// Parses a text a piece at a time.
class RecordParser {
 public:
  explicit RecordParser(char delimiter, const RowRules& rules = {}) : delimiter_(delimiter), rules_(rules) {}

  /// Parses whole lines until `records` has `most` records, and returns how many bytes it has consumed.
  std::size_t feed(std::string_view lines, Records& records, std::size_t most);
  /// Call this at the end of the text. It reports a quote that is still open.
  void finish(Records& records) const;
  [[nodiscard]] const DoubtfulLines& doubtful() const { return doubtful_; }
  /// The empty rows and lines since the last record, which at the end of the text are passed over.
  [[nodiscard]] const LineCount& pending() const { return pending_; }

 private:
  void end_record(Records& records);
  void add_empty_row(Records& records, std::size_t line);
  /// Returns false at a misplaced quote.
  bool parse(std::string_view line, Records& records);
  [[nodiscard]] bool starts_like_comment(std::string_view line) const;
  /// Whether a line that starts like a comment is a row all the same.
  bool is_row(std::string_view line);

  char delimiter_;
  RowRules rules_;
  std::optional<std::string> quoted_;  ///< The text so far of a field whose quotes are still open.
  DoubtfulLines doubtful_;
  LineCount pending_;
  LineCount pending_with_cells_;
  bool after_bare_return_ = false;
  std::size_t line_ = 0;
  std::size_t record_line_ = 1;
  std::size_t record_bytes_ = 0;
};

}  // namespace flatnet
