// Works out a CSV file's delimiter, titles, header and column names from its first lines.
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
  /// The guess to make if the first row is ambiguous. Give it only if the number of rows gets checked, so
  /// that a wrong guess cannot pass.
  std::optional<bool> header_if_unsure{};
  std::vector<std::string> known_names{};   ///< A first row with all of these is a header.
  std::vector<std::string> known_values{};  ///< Words that are known to be values, not column names.
  /// Maps all the spellings of a known name or value to one key.
  std::string (*key)(std::string_view) = lower_case;
  /// Each row is to get a prediction, so even empty rows at the end are worth a note.
  bool answers_rows = false;
  /// The model fills in missing values, so it can predict for a row of empty cells.
  bool fills_gaps = false;
};

struct CsvLayout {
  std::string file;  ///< For messages.
  char delimiter = ',';
  bool has_header = false;
  std::size_t top_records = 0;     ///< The records above the rows: titles, the header and units.
  std::size_t units_line = 0;      ///< The line of units under the header, if there is one.
  std::size_t first_column = 0;    ///< 1 if the first field only numbers or names the rows.
  std::vector<std::string> names;  ///< A column without a name is "column N", counted from 1.
  RowRules rows;

  /// Throws unless the record has these columns. It may differ by empty fields at its end.
  void check_width(const Records& records, std::size_t record) const;
};

/// `top` holds the first lines of the file, or all of them. `file` is its name, for messages.
CsvLayout find_layout(std::string_view top, const std::string& file, const CsvOptions& options);

/// Returns the name of a column that has none, from its index.
FLATNET_INTERNAL std::string position_name(std::size_t column);

}  // namespace flatnet
