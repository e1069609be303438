#include "formats/dates.hpp"

#include <chrono>

#include "formats/numbers.hpp"

namespace flatnet {
namespace {

constexpr double seconds_in_day = 86400;

/// After a part that does not fit, it stays failed.
class DateReader {
 public:
  explicit DateReader(std::string_view text) : rest_(text) {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  [[nodiscard]] bool has_read_all() const { return fits_ && at_end(); }

  bool accept(std::string_view mark) {
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }
  void require(bool holds) { fits_ &= holds; }

  double days(std::string_view between) {
    const std::chrono::year year(static_cast<int>(number(4, 9999)));
    require(accept(between));
    const std::chrono::month month(number(2, 12));
    require(between == "-" || !at_end());
    const std::chrono::year_month_day date(year, month,
                                           std::chrono::day(accept(between) ? number(2, 31) : 1));
    require(date.ok());
    return static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count());
  }

  double seconds() {
    double total = 3600.0 * number(rest_.find(':') == 1 ? 1 : 2, 23);
    require(accept(":"));
    total += 60.0 * number(2, 59);
    if (accept(":")) total += number(2, 60);
    if (rest_.starts_with('.')) {
      const std::string_view fraction = rest_.substr(0, rest_.find_first_not_of("0123456789", 1));
      require(fraction.size() > 1 && accept(fraction));
      total += plain_number<double>(fraction).value_or(0);
    }
    accept(" ");
    const bool east = accept("+");
    if (!east && !accept("-")) {
      require(at_end() || accept("Z") || accept("UTC"));
      return total;
    }
    double zone = 3600.0 * number(2, 23);
    if (accept(":") || !at_end()) zone += 60.0 * number(2, 59);
    return east ? total - zone : total + zone;
  }

 private:
  unsigned number(std::size_t digits, unsigned most) {
    const std::string_view text = rest_.substr(0, digits);
    const unsigned value = plain_number<unsigned>(text).value_or(most + 1);
    require(text.size() == digits && value <= most && accept(text));
    return fits_ ? value : 1;
  }

  std::string_view rest_;
  bool fits_ = true;
};

}  // namespace

std::optional<double> parse_date(std::string_view text) {
  const bool has_day = !is_time_of_day(text);
  if (has_day && (text.size() < 5 || (text[4] != '-' && text[4] != '/'))) return std::nullopt;
  DateReader reader(text);
  double days = has_day ? reader.days(text.substr(4, 1)) : 0;
  if (!reader.at_end()) {
    reader.require(!has_day || reader.accept("T") || reader.accept(" "));
    days += reader.seconds() / seconds_in_day;
  }
  // Without a day, 09:30-10:00 is a span and has no zone.
  reader.require(has_day || text.find('-') == std::string_view::npos);
  return reader.has_read_all() ? std::optional(days) : std::nullopt;
}

}  // namespace flatnet
