// The coarse clock and `strptime` on Linux.
#include "core/platform/time.hpp"

#include <clocale>

namespace flatnet::platform {

std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

std::optional<long> parse_time(const std::string& text, const std::string& pattern, std::tm& fields) {
  static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  const char* const end = strptime_l(text.c_str(), pattern.c_str(), &fields, english);
  return end == text.c_str() + text.size() ? std::optional(fields.tm_gmtoff) : std::nullopt;
}

}  // namespace flatnet::platform
