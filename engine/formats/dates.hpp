#pragma once

#include <optional>
#include <string_view>

namespace flatnet {

/// The days since 1970 of a date such as 2024-01-31 or 2024-01, of a time of day such as 09:30, or of both.
/// A time with a zone is brought to UTC.
std::optional<double> parse_date(std::string_view text);

/// Of a text that `parse_date` reads: whether it lacks a day.
inline bool is_time_of_day(std::string_view text) { return text.find(':') <= 2; }

}  // namespace flatnet
