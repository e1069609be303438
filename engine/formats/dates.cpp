#include "formats/dates.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "core/fail.hpp"
#include "core/platform/time.hpp"
#include "formats/numbers.hpp"

namespace flatnet {
namespace {

constexpr double seconds_in_day = 86400;
constexpr std::size_t longest_time = 64;
constexpr std::size_t nowhere = std::string_view::npos;

/// Returns the index of the first name that starts with the word, or -1.
int abbreviates(std::string_view word, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find_if(names, [&](auto name) { return name.starts_with(word); });
  return word.empty() || found == names.end() ? -1 : static_cast<int>(found - names.begin());
}

int whole(std::string_view digits) { return plain_number<int>(digits).value_or(-1); }

std::optional<double> days_of(int year, int month, int day) {
  const auto date = std::chrono::year(year) / month / day;
  return date.ok() ? std::optional<double>(std::chrono::sys_days(date).time_since_epoch().count())
                   : std::nullopt;
}

/// The numbers and words in the text of a date, which must be in lower case.
struct DateFields {
  /// For each field, its count of digits; or b for a month's name, W for week, Q for quarter, ? for a word.
  std::string shape;
  std::vector<int> values;
  char mark = 0;  ///< The first separator.

  explicit DateFields(std::string_view text) {
    while (!text.empty()) {
      if (const std::string_view digits = take_digits(text); digits.size() == 8 && shape.empty()) {
        shape = "422";
        values = {whole(digits.substr(0, 4)), whole(digits.substr(4, 2)), whole(digits.substr(6))};
      } else if (digits.size() == 3 && shape == "4W") {
        add('2', whole(digits) / 10).add('1', whole(digits) % 10);
      } else if (!digits.empty()) {
        add(static_cast<char>('0' + std::min<std::size_t>(digits.size(), 9)), whole(digits));
      } else if (const std::string_view word = take_letters(text); !word.empty()) {
        add_word(word);
      } else {
        if (shape.empty() ? text[0] != ' ' && text[0] != ',' : text.find_first_of(" -/.,") != 0) add('!', 0);
        if (mark == 0 && !shape.empty()) mark = text[0];
        text.remove_prefix(1);
      }
    }
  }

  DateFields& add(char kind, int value) {
    shape += kind;
    values.push_back(value);
    return *this;
  }

  void add_word(std::string_view word) {
    const int month = abbreviates(word, {"january", "february", "march", "april", "may", "june", "july",
                                         "august", "september", "october", "november", "december"});
    const int weekday =
        abbreviates(word, {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"});
    constexpr std::array<std::string_view, 9> fillers{"st", "nd", "rd", "th", "of", "at", "年", "月", "日"};
    if ((word.size() >= 3 && weekday >= 0) || std::ranges::count(fillers, word) > 0) return;
    add(word.size() >= 3 && month >= 0 ? 'b' : word == "w" ? 'W' : word == "q" ? 'Q' : '?', month + 1);
  }

  /// Returns the days since 1970, if the fields fit an order. The order's letters are like strftime's, with w
  /// for the week and q for the quarter.
  [[nodiscard]] std::optional<double> days(std::string_view order) const {
    const auto fits = [](char role, char kind) {
      return role == kind || (role == 'Y'   ? kind == '4'
                              : role == 'j' ? kind == '3'
                              : role == 'y' ? kind == '2'
                                            : role > 'b' && (kind == '1' || kind == '2'));
    };
    if (!std::ranges::equal(order, shape, fits)) return std::nullopt;
    const auto field = [&](const char* roles, int otherwise) {
      return order.find_first_of(roles) == nowhere ? otherwise : values[order.find_first_of(roles)];
    };
    const int year = field("Y", 1950 + (field("y", 0) + 50) % 100);
    // Codes such as 1234-056 and 10450311 have these shapes too, and so do numbers such as 2024.01.
    const bool may_be_code = mark == 0 || order == "Yj" || order == "mY";
    if (may_be_code && (year < 1900 || year > 2099) && year != 9999) return std::nullopt;
    if (order.size() == 2 && mark != '-' && (order == "by" || (mark != '/' && order.find('b') == nowhere)))
      return std::nullopt;
    if (order == "Ym" && shape != "42") return std::nullopt;
    const int week = field("w", 1), weekday = field("u", 1), day_of_year = field("j", 1);
    const std::optional<double> first =
        days_of(year, field("mb", std::min(3 * field("q", 1) - 2, 13)), field("d", 1));
    if (!first || week < 1 || week > 53 || weekday < 1 || weekday > 7 || day_of_year < 1 ||
        day_of_year > (days_of(year, 2, 29) ? 366 : 365))
      return std::nullopt;
    if (order.find('W') == nowhere) return *first + day_of_year - 1;
    // The first week is the one with 4 January, and 1970 began on a Thursday.
    return 7 * (std::floor((*first + 6) / 7) + week - 1) + weekday - 4;
  }
};

/// Takes 9:30, 09:30:15.5 or 093015 from the front, as seconds. It is NaN if there is no such thing.
double take_clock(std::string_view& text) {
  const std::string_view hours = take_digits(text, text.find(':') <= 5 ? 5 : 2);
  double seconds = hours.empty() ? NAN : 3600.0 * whole(hours);
  double unit = 3600;
  while (unit > 1 && (consume(text, ":") || text.find_first_of("0123456789") == 0)) {
    const std::string_view part = take_digits(text, 2);
    unit /= 60;
    seconds += part.size() == 2 && whole(part) < (unit == 1 ? 61 : 60) ? unit * whole(part) : NAN;
  }
  if (consume(text, ".") || consume(text, ","))
    seconds += unit * plain_number<double>("." + std::string(take_digits(text))).value_or(NAN);
  return seconds;
}

/// Takes a time of day with any AM, PM and zone from the front, as a part of a day; or NaN.
double take_time_of_day(std::string_view& text, bool& has_zone) {
  double seconds = take_clock(text);
  if (seconds > seconds_in_day + 1) return NAN;
  std::ignore = consume(text, " ") || consume(text, "\u202f") || consume(text, "\u00a0");
  const bool is_late = consume(text, "pm") || consume(text, "p.m.");
  if (is_late || consume(text, "am") || consume(text, "a.m."))
    seconds = seconds >= 13 * 3600 ? NAN : std::fmod(seconds, 12 * 3600) + (is_late ? 12 * 3600 : 0);
  text = trimmed(text);
  has_zone = consume(text, "z") || consume(text, "utc") || consume(text, "gmt");
  if (const bool east = consume(text, "+"); east || consume(text, "-")) {
    const double offset = take_clock(text);
    seconds += offset >= seconds_in_day ? NAN : east ? -offset : offset;
    has_zone = true;
  }
  // Java and JavaScript add the zone's name in brackets.
  if (has_zone && trimmed(text).find_first_of("[(") == 0) text = {};
  return seconds / seconds_in_day;
}

/// Returns the seconds of a span such as 2 days 03:04:05, 26:30:00, 1h 30m or PT1H30M, or NaN.
double span_seconds(std::string_view text) {
  constexpr std::array<double, 11> units{60, 60, 1, 1, 1e-3, 3600, 3600, 86400, 604800, 2629746, 31556952};
  const double sign = consume(text, "-") ? -1 : 1;
  const bool is_iso = consume(text, "p");
  // A span needs two parts, since a lone 5 m is an amount. One is enough in ISO's form, and in pandas' 5
  // days.
  int lacking_parts = is_iso || text.find("day") != nowhere ? 1 : 2;
  bool m_is_month = is_iso;
  for (double seconds = 0;;) {
    if (text.empty()) return lacking_parts > 0 ? NAN : sign * seconds;
    if (is_iso && consume(text, "t")) m_is_month = false;
    const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
    if (text.substr(number.size()).starts_with(':')) {
      // In -1 days +23:00:00, the sign belongs to the days alone.
      const double clock = take_clock(text);
      return !text.empty() ? NAN : seconds > 0 ? sign * seconds + clock : sign * clock;
    }
    text = trimmed(text.substr(number.size()));
    const std::string_view word = take_letters(text, is_iso ? 1 : nowhere);
    const int unit = abbreviates(
        word == "m" && m_is_month ? "months" : word,
        {"minutes", "mins", "seconds", "secs", "ms", "hours", "hrs", "days", "weeks", "months", "years"});
    if (unit < 0) return NAN;
    if (!is_iso) m_is_month = word.starts_with('y');
    seconds += plain_number<double>(number).value_or(NAN) * units.at(unit);
    --lacking_parts;
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" ,+")));
  }
}

/// Returns where the time of day starts in a text, or the text's length if it has none.
std::size_t clock_start(std::string_view text) {
  for (std::size_t at = 1; at + 1 < text.size(); ++at) {
    if (text[at] == 't' && is_digit(text[at - 1]) && is_digit(text[at + 1])) return at;
  }
  const bool has_half = text.ends_with("am") || text.ends_with("pm");
  const std::size_t hour =
      has_half && text.find(':') == nowhere ? text.find_last_of("0123456789") : text.find(':');
  return hour == nowhere ? text.size() : text.substr(0, hour).find_last_not_of("0123456789") + 1;
}

std::optional<Time> read_pattern(const std::string& text, const std::string& pattern) {
  std::tm fields{};
  fields.tm_mday = 1;
  fields.tm_year = 72;  // A leap year, for a pattern without one.
  const std::optional<long> zone = platform::parse_time(text, pattern, fields);
  if (!zone) return std::nullopt;
  const std::optional<double> days = days_of(1900 + fields.tm_year, fields.tm_mon + 1, fields.tm_mday);
  const auto seconds =
      static_cast<double>(3600 * fields.tm_hour + 60 * fields.tm_min + fields.tm_sec - *zone);
  if (!days) return std::nullopt;
  return Time{*days + seconds / seconds_in_day, pattern, pattern.find("%z") != nowhere};
}

std::vector<Time> read_known_forms(std::string_view text) {
  const std::size_t start = clock_start(text);
  std::string_view rest = text.substr(start);
  bool has_zone = false;
  consume(rest, "t");
  const double clock = start == text.size() ? 0 : take_time_of_day(rest, has_zone);
  // Only a year may follow the time, as in Wed Jan 31 09:30:00 2024.
  if (std::isnan(clock) || (!rest.empty() && trimmed(rest).size() != 4)) return {};
  // Without a day, 09:30-10:00 is a stretch of time and has no zone.
  if (start == 0 && rest.empty() && text.find('-') == nowhere)
    return {{clock, std::string(Time::time_of_day), has_zone}};
  const DateFields date(std::string(text.substr(0, start)).append(rest));
  for (const char* order : {"Ymd", "Ybd", "dbY", "bdY", "dby", "bdy", "bY", "Yb", "by", "Ym", "mY", "Yj",
                            "YWwu", "YWw", "YQq", "QqY"}) {
    if (const std::optional<double> days = date.days(order)) return {{*days + clock, "", has_zone}};
  }
  std::vector<Time> times;
  for (const std::string_view order : {"dmY", "mdY", "dmy", "mdy", "ymd"}) {
    const std::optional<double> days = date.mark > ',' ? date.days(order) : std::nullopt;
    if (days)
      times.push_back({*days + clock,
                       lower_case(std::string{order[0], date.mark, order[1], date.mark, order[2]}),
                       has_zone});
  }
  return times;
}

}  // namespace

std::vector<Time> read_times(std::string_view text, const std::string& format) {
  if (text.size() > longest_time || std::ranges::none_of(text, is_digit)) return {};
  if (format.find('%') != nowhere) {
    if (const std::optional<Time> time = read_pattern(std::string(text), format)) return {*time};
  }
  const std::string lowered = lower_case(text);
  std::vector<Time> times = read_known_forms(lowered);
  if (const double seconds = span_seconds(lowered); std::isfinite(seconds))
    times.push_back({seconds, std::ranges::count(text, ':') == 1 ? "h:m" : "h:m:s"});
  for (const Time& time : times) {
    const std::string& form = time.form;
    if (form == format || (form.size() == 5 && format == std::string{form[0], form[2], form[4]}))
      return {{time.value, format, time.has_zone}};
  }
  return times;
}

std::optional<double> parse_date(std::string_view text) {
  const std::vector<Time> times = read_times(text);
  return times.empty() ? std::nullopt : std::optional(times[0].value);
}

bool resembles_time(std::string_view text) {
  if (text.size() > longest_time) return false;
  const DateFields date(lower_case(text));
  const auto count = [&](std::string_view kinds) {
    return std::ranges::count_if(date.shape, [&](char kind) { return kinds.find(kind) != nowhere; });
  };
  const bool has_year =
      std::ranges::any_of(date.values, [](int value) { return value >= 1900 && value < 2100; });
  const std::size_t colon = text.find(':');
  const bool has_clock = colon - 1 < text.size() && is_digit(text[colon - 1]) && count("12") > 1;
  const bool is_short_date = date.shape == "222" || date.shape == "2?2" || date.shape == "1?2";
  const bool has_day = count("12") > 0 && (count("b") > 0 || (has_year && count("12?") > 1));
  return count("?") <= 4 && (has_clock || has_day || (is_short_date && date.mark != 0));
}

void check_date_format(const std::string& format) {
  if (!format.empty() && format != "dmy" && format != "mdy" && format != "ymd" && format.find('%') == nowhere)
    fail<UsageError>("`date_format` is {}; it must be dmy, mdy, ymd or a pattern such as %d/%m/%Y",
                     quote(format));
}

}  // namespace flatnet
