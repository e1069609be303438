#include "formats/numbers.hpp"

#include <algorithm>
#include <array>
#include <string>

namespace flatnet {
namespace {

constexpr std::string_view no_break_space = "\u00a0";
constexpr std::string_view narrow_space = "\u202f";
constexpr std::string_view minus_sign = "\u2212";
constexpr std::string_view digits = "0123456789";

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view run = text.substr(0, text.find_first_not_of(digits));
  text.remove_prefix(run.size());
  return run;
}

constexpr std::array<std::string_view, 6> unit_signs{"$", "%", "€", "£", "¥", "₹"};

std::optional<double> parse_bare_number(std::string_view text, char decimal) {
  if (decimal == '.') {
    if (const auto value = plain_number<double>(text)) return value;
  }
  if (std::array<char, 32> swapped{}; decimal == ',' && text.size() <= swapped.size()) {
    std::ranges::transform(text, swapped.begin(), [](char c) { return c == ',' ? '.' : c == '.' ? ',' : c; });
    if (const auto value = plain_number<double>({swapped.data(), text.size()})) return value;
  }
  if (equal_ignoring_case(text, "true")) return 1;
  if (equal_ignoring_case(text, "false")) return 0;

  std::string plain = consume(text, "-") || consume(text, minus_sign) ? "-" : "";
  if (plain.empty()) consume(text, "+");
  const std::string_view lead = take_digits(text);
  plain += lead;
  const std::array<std::string_view, 5> groupers{decimal == '.' ? "," : ".", " ", "'", no_break_space,
                                                 narrow_space};
  while (std::ranges::any_of(groupers, [&](std::string_view grouper) { return consume(text, grouper); })) {
    const std::string_view group = take_digits(text);
    if (lead.empty() || lead.size() > 3 || lead[0] == '0' || group.size() != 3) return std::nullopt;
    plain += group;
  }
  if (consume(text, {&decimal, 1})) plain += '.';
  if (text.starts_with('-') || text.find('.') != std::string_view::npos) return std::nullopt;
  plain += text;
  // Fortran writes 1.0D-03. Without a point or a sign, as in 2D4, it is more likely a code.
  const std::size_t exponent = plain.find_first_of("dD");
  if (exponent != std::string::npos && plain.find_first_of(".+-", 1) != std::string::npos)
    plain[exponent] = 'e';
  return plain_number<double>(plain);
}

}  // namespace

std::string_view unit_of(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c > '%' && c < 0x7f; })) return {};
  const auto* const found = std::ranges::find_if(
      unit_signs, [&](std::string_view unit) { return text.find(unit) != std::string_view::npos; });
  return found == unit_signs.end() ? std::string_view() : *found;
}

std::optional<double> parse_number(std::string_view text, char decimal) {
  if (const auto value = parse_bare_number(text, decimal)) return value;
  const std::string_view unit = unit_of(text);
  if (unit.empty()) return std::nullopt;
  // Accountants put a loss in brackets.
  const bool bracketed = text.ends_with(')') && consume(text, "(");
  if (bracketed) text.remove_suffix(1);
  const bool negative = bracketed || consume(text, "-") || consume(text, minus_sign);
  if (text.ends_with(unit)) {
    text.remove_suffix(unit.size());
  } else if (unit == "%" || !consume(text, unit)) {
    return std::nullopt;
  }
  if (text.ends_with(narrow_space)) text.remove_suffix(narrow_space.size());
  const std::optional<double> value = parse_bare_number(trimmed(text), decimal);
  if (!value || text.find_first_of(digits) == std::string_view::npos || (negative && *value < 0))
    return std::nullopt;
  return negative ? -*value : *value;
}

bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }

bool means_missing(std::string_view text) {
  constexpr std::array<std::string_view, 7> marks{"", "?", "NA", "N/A", "#N/A", "NaN", "null"};
  return std::ranges::any_of(marks, [&](std::string_view mark) { return equal_ignoring_case(text, mark); });
}

bool means_no_number(std::string_view text) {
  constexpr std::array<std::string_view, 7> marks{"None", "<NA>", "NaT", "n.a.", "-", "--", "."};
  return means_missing(text) ||
         std::ranges::any_of(marks, [&](std::string_view mark) { return equal_ignoring_case(text, mark); });
}

std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c < 0x7f; };
  if (text.empty() || (is_plain(text.front()) && is_plain(text.back()))) return text;
  for (std::size_t before = std::string_view::npos; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {std::string_view(" "), std::string_view("\t"), no_break_space}) {
      consume(text, space);
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  std::ranges::transform(text, lowered.begin(), lower);
  return lowered;
}

}  // namespace flatnet
