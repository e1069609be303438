// Guesses whether the first row of a CSV file is a header.
#pragma once

#include "formats/csv_layout.hpp"

namespace flatnet {

/// Whether text could be a name or a title, and is not a spreadsheet's error or a number gone wrong.
bool is_words(std::string_view text);

template <class Test>
std::size_t count_fields(const Records& records, std::size_t record, const Test& test) {
  std::size_t count = 0;
  for (std::size_t column = 0; column < records.width(record); ++column)
    count += test(records.field(record, column)) ? 1 : 0;
  return count;
}

/// Whether a record names the columns of the records below it. It is empty if the record could as well be
/// data.
std::optional<bool> is_header(const Records& records, std::size_t record, std::size_t width,
                              const CsvOptions& options);

}  // namespace flatnet
