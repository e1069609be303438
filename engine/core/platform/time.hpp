// A clock that is cheaper than the standard library's, and the system's parser of dates.
#pragma once

#include <chrono>
#include <ctime>
#include <optional>
#include <string>

namespace flatnet::platform {

/// Returns the time since boot, to within a few milliseconds. It is cheap enough to read in every call.
std::chrono::nanoseconds coarse_time();

/// Sets the fields that a `strptime` pattern names, with English names of months and days in any locale.
/// Returns the time zone's seconds east of UTC (0 without a zone), or nothing unless the whole text matches.
std::optional<long> parse_time(const std::string& text, const std::string& pattern, std::tm& fields);

}  // namespace flatnet::platform
