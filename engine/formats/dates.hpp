#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace flatnet {

/// One way to read a cell as a date, a time of day or a time span.
struct Time {
  double value;      ///< The days since 1970, in UTC if it has a zone; or the seconds of a span.
  std::string form;  ///< Such as m/d/y, or one of those below. Empty for a date whose order is beyond doubt.
  bool has_zone = false;

  static constexpr std::string_view time_of_day = "clock";
  [[nodiscard]] bool is_span() const { return form.starts_with("h:m"); }
};

/// Every way to read a text: 01/02/2024 has two, and 09:30 is a time of day or a span. If the text fits
/// `format`, that is its only form. A format is a `Time::form`, an order such as dmy, or strptime's pattern.
std::vector<Time> read_times(std::string_view text, const std::string& format = "");
/// The value of the first of those ways.
std::optional<double> parse_date(std::string_view text);
/// Whether a text has the parts of a date, a time or a span, even in a form that `read_times` does not know.
bool resembles_time(std::string_view text);
/// Throws unless it is empty, an order or a pattern.
void check_date_format(const std::string& format);

}  // namespace flatnet
