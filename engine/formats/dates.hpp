// Reads dates, times of day and time spans in the forms that tables commonly have.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace flatnet {

/// One way to read a cell as a date, a time of day or a time span.
struct Time {
  double value;  ///< The days since 1970, in UTC if it has a zone; or the seconds of a span.
  /// An order such as m/d/y, `time_of_day`, or h:m or h:m:s for a span. It is empty for a date whose order is
  /// beyond doubt.
  std::string form;
  bool has_zone = false;

  static constexpr std::string_view time_of_day = "clock";
  [[nodiscard]] bool is_span() const { return form.starts_with("h:m"); }
};

/// Returns every way to read a text: 01/02/2024 has two, and 09:30 is a time of day or a span. If the text
/// fits `format`, only that reading is returned. A format is a `Time::form`, an order such as dmy, or
/// strptime's pattern.
std::vector<Time> read_times(std::string_view text, const std::string& format = "");
/// Returns the value of the first reading that `read_times` finds.
std::optional<double> parse_date(std::string_view text);
/// Whether a text has the parts of a date, a time or a span, even in a form that `read_times` does not know.
bool resembles_time(std::string_view text);
/// Throws unless the format is empty, an order or a pattern.
void check_date_format(const std::string& format);

}  // namespace flatnet
