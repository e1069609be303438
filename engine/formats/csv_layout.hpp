#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flatnet/table.hpp"
#include "formats/numbers.hpp"
#include "formats/records.hpp"

namespace flatnet {

/// What a user may settle when a file is ambiguous, and what a model knows about it.
struct CsvOptions {
  FileFormat format{};
  /// For a file whose count of rows gets checked, so that a wrong guess cannot pass.
  std::optional<bool> header_if_unsure{};
  std::vector<std::string> known_names{};   ///< A first row with all of these is a header.
  std::vector<std::string> known_values{};  ///< These are cells, not names.
  /// What the spellings of one such name or value have in common.
  std::string (*key)(std::string_view) = lower_case;
  bool answers_rows =
      false;                ///< Each row is to get an answer, so even empty ones at the end are worth a note.
  bool fills_gaps = false;  ///< A row of empty cells can get one.
};

/// How a table is laid out, as its top shows.
struct CsvLayout {
  std::string file;  ///< For messages.
  char delimiter = ',';
  bool has_header = false;
  std::size_t top_records = 0;     ///< Titles and the header, above the rows.
  std::size_t units_line = 0;      ///< The line of units under the header, if there is one.
  std::size_t first_column = 0;    ///< 1 if the first field only numbers or names the rows.
  std::vector<std::string> names;  ///< A column without a name is "column N", counted from 1.
  RowRules rows;

  /// Throws unless the record has these columns. It may differ by empty fields at its end.
  void check_width(const Records& records, std::size_t record) const;
};

/// `top` is the first lines of the file, or all of them.
CsvLayout find_layout(std::string_view top, const std::string& file, const CsvOptions& options);

/// The name of a column that has none, from its index.
std::string position_name(std::size_t column);

}  // namespace flatnet
