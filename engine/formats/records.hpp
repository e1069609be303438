#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace flatnet {

/// The trimmed fields of delimited text, without wholly blank records and `# ` comments.
class Records {
 public:
  /// Reads up to `most` records. A space as the delimiter stands for any run of blanks.
  Records(std::string_view text, char delimiter, std::size_t most);

  [[nodiscard]] std::size_t size() const { return lines_.size(); }
  [[nodiscard]] std::size_t width(std::size_t record) const { return starts_[record + 1] - starts_[record]; }
  /// Empty past the record's end.
  [[nodiscard]] std::string_view field(std::size_t record, std::size_t column) const;
  [[nodiscard]] std::size_t line(std::size_t record) const { return lines_[record]; }
  /// The line on which a record with misplaced quotes starts, which ended the reading; otherwise 0.
  [[nodiscard]] std::size_t bad_line() const { return bad_line_; }

  /// The text of the last comment above the first record.
  [[nodiscard]] const std::string& top_comment() const { return top_comment_; }

 private:
  void end_field(std::string_view text);
  void end_record();

  char delimiter_;
  std::string text_;
  std::string top_comment_;
  std::vector<std::uint32_t> ends_{0};
  std::vector<std::uint32_t> starts_{0};
  std::vector<std::uint32_t> lines_;
  std::uint32_t line_ = 0;
  std::uint32_t record_line_ = 1;
  std::size_t bad_line_ = 0;
};

}  // namespace flatnet
