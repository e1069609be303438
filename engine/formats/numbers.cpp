#include "formats/numbers.hpp"

#include <algorithm>
#include <array>

namespace flatnet {
namespace {

constexpr std::string_view no_break_space = "\u00a0";
constexpr std::string_view narrow_space = "\u202f";
constexpr std::string_view minus_sign = "\u2212";
constexpr std::string_view digits = "0123456789";

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool is_letter(char c) {
  return (lower(c) >= 'a' && lower(c) <= 'z') || static_cast<unsigned char>(c) >= 0x80;
}

std::string_view take_run(std::string_view& text, std::size_t most, bool (*belongs)(char)) {
  const std::string_view run(text.begin(), std::ranges::find_if_not(text.substr(0, most), belongs));
  text.remove_prefix(run.size());
  return run;
}

constexpr std::array<std::string_view, 8> unit_signs{"%", "$", "€", "£", "¥", "₹", "₩", "₽"};
/// The only words that may come before a number, since Shop 12 is no amount.
constexpr std::array<std::string_view, 12> currency_words{"US$", "R$",  "USD", "EUR", "GBP", "CHF",
                                                          "JPY", "CNY", "INR", "CAD", "AUD", "Rs."};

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
    // India writes 12,34,567.
    const bool fits = group.size() == 3 || (group.size() == 2 && decimal == '.' && text.starts_with(','));
    if (lead.empty() || lead.size() > 3 || lead[0] == '0' || !fits) return std::nullopt;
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

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_digits(std::string_view& text, std::size_t most) {
  return take_run(text, most, is_digit);
}
std::string_view take_letters(std::string_view& text, std::size_t most) {
  return take_run(text, most, is_letter);
}

std::string_view unit_of(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c > '%' && c <= '9'; })) return {};
  for (const std::string_view word : currency_words) {
    if (text.starts_with(word)) return word;
  }
  for (const std::string_view sign : unit_signs) {
    if (text.find(sign) != std::string_view::npos) return sign;
  }
  // The 2 of 80 m2 is part of the unit.
  const std::size_t last =
      text.substr(0, text.size() - (text.ends_with("m2") || text.ends_with("m3") ? 1 : 0))
          .find_last_of(digits);
  if (last == std::string_view::npos) return {};
  const std::string_view after = text.substr(last + 1);
  const std::string_view word = trimmed(after);
  // One letter right after a number, as in 12A or 1O, is a code or a slip.
  const bool is_word =
      after.size() > 1 && !word.empty() && is_letter(word[0]) &&
      std::ranges::all_of(word, [](char c) { return is_letter(c) || (c >= '.' && c <= '3'); });
  return is_word ? word : std::string_view();
}

bool has_unit_word(std::string_view text) {
  const std::string_view unit = unit_of(text);
  return !unit.empty() && std::ranges::count(unit_signs, unit) == 0;
}

bool fits_unit(std::string_view unit, std::string_view usual) {
  if (unit.empty()) return usual.empty() || (usual != "%" && std::ranges::count(unit_signs, usual) > 0);
  const auto singular = [](std::string_view word) {
    return word.substr(0, word.size() - (word.size() > 2 && word.ends_with('s') ? 1 : 0));
  };
  return singular(unit) == singular(usual);
}

std::optional<double> parse_number(std::string_view text, char decimal) {
  if (const auto value = parse_bare_number(text, decimal)) return value;
  // An apostrophe keeps a spreadsheet from taking a sign for a formula.
  if (text.starts_with("'-") || text.starts_with("'+")) text.remove_prefix(1);
  if (text.find_first_of("0123456789-") == std::string_view::npos) return std::nullopt;
  const std::string_view unit = unit_of(text);
  int minuses = 0;
  // Accountants put a loss in brackets, inside or outside the unit.
  const auto take_brackets = [&] {
    if (!text.ends_with(')') || !consume(text, "(")) return;
    text = trimmed(text.substr(0, text.size() - 1));
    ++minuses;
  };
  take_brackets();
  if (text.ends_with(unit)) {
    text.remove_suffix(unit.size());
  } else {
    minuses += consume(text, "-") || consume(text, minus_sign) ? 1 : 0;
    if (unit == "%" || !consume(text, unit)) return std::nullopt;
  }
  text = trimmed(text);
  // Excel's accounting format shows zero as a dash.
  if (text == "-" && !unit.empty() && minuses == 0) return 0;
  take_brackets();
  // Ledgers write 12.50-, but 2- is a grade.
  if (text.ends_with('-') && text.find(decimal) != std::string_view::npos) {
    text.remove_suffix(1);
    ++minuses;
  }
  const std::optional<double> value = parse_bare_number(text, decimal);
  if (!value || std::ranges::none_of(text, is_digit) || minuses + (*value < 0 ? 1 : 0) > 1)
    return std::nullopt;
  return minuses > 0 ? -*value : *value;
}

bool is_number(std::string_view text) {
  return (parse_number(text, '.') || parse_number(text, ',')) && !has_unit_word(text);
}

bool means_missing(std::string_view text) {
  constexpr std::array<std::string_view, 7> marks{"", "?", "NA", "N/A", "#N/A", "NaN", "null"};
  return std::ranges::any_of(marks, [&](std::string_view mark) { return equal_ignoring_case(text, mark); });
}

bool means_no_number(std::string_view text) {
  constexpr std::array<std::string_view, 7> marks{"None", "<NA>", "NaT", "n.a.", "-", "--", "."};
  const bool is_excel_error = text.starts_with('#') && (text.ends_with('!') || text == "#NAME?");
  return means_missing(text) || is_excel_error ||
         std::ranges::any_of(marks, [&](std::string_view mark) { return equal_ignoring_case(text, mark); });
}

std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c < 0x7f; };
  if (text.empty() || (is_plain(text.front()) && is_plain(text.back()))) return text;
  for (std::size_t before = std::string_view::npos; before != text.size();) {
    before = text.size();
    for (const std::string_view space :
         {std::string_view(" "), std::string_view("\t"), no_break_space, narrow_space}) {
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
