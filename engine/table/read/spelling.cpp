#include "table/read/spelling.hpp"

#include <fmt/format.h>
#include <unicase.h>
#include <uninorm.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "formats/numbers.hpp"

namespace flatnet::table {
namespace {

const std::uint8_t* units_of(std::string_view text) {
  return reinterpret_cast<const std::uint8_t*>(text.data());
}

/// Copies a result of libunistring into a string, and frees it.
std::string taken(std::uint8_t* units, std::size_t size) {
  const std::unique_ptr<void, void (*)(void*)> owner(units, std::free);
  if (!owner) throw std::bad_alloc();
  return {reinterpret_cast<const char*>(units), size};
}

std::string composed(std::string_view text) {
  std::size_t size = 0;
  std::uint8_t* const units = u8_normalize(UNINORM_NFC, units_of(text), text.size(), nullptr, &size);
  return taken(units, size);
}

}  // namespace

std::string spelled(std::string_view text, std::optional<double> number) {
  if (!number || !std::isfinite(*number)) return composed(text);
  if (equal_ignoring_case(text, "true") || equal_ignoring_case(text, "false")) return lower_case(text);
  if (!unit_of(text).empty() || text.starts_with('(') || text.ends_with('-')) return std::string(text);
  // Above 2^53, two different whole numbers can round to the same double.
  if (std::abs(*number) > 0x1p53 && !text.empty()) return std::string(text);
  // Numbers have a point or a sign beside their exponent, and codes such as 1E2 do not.
  if (text.find('E') != std::string_view::npos && text.find_first_of(".,+-") == std::string_view::npos)
    return std::string(text);
  // Codes such as 3.10 and 007 are not 3.1 and 7.
  const bool may_be_code = *number != std::floor(*number)
                               ? text.ends_with('0')
                               : text.size() > 1 && text[0] == '0' && text[1] != '.' && text[1] != ',';
  std::string digits(text);
  std::ranges::replace(digits, ',', '.');
  if (may_be_code && digits.find_first_not_of("0123456789.") == std::string::npos &&
      plain_number<double>(digits) == number)
    return digits;
  return fmt::format("{}", *number + 0.0);
}

std::string spelled(std::string_view text) {
  return spelled(text, is_number(text) ? parse_number(text, '.') : std::nullopt);
}

std::string folded(std::string_view text) {
  std::size_t size = 0;
  std::uint8_t* const units = u8_tolower(units_of(text), text.size(), nullptr, UNINORM_NFKC, nullptr, &size);
  return taken(units, size);
}

std::string label_key(std::string_view label) {
  if (const auto number = plain_number<double>(label); number && std::abs(*number) <= 0x1p53)
    return fmt::format("{}", *number + 0.0);
  std::string whole = composed(label);
  if (whole.size() > 1 && whole.ends_with('.')) whole.pop_back();
  if (letters_in(whole) == 1) return whole;
  return folded(whole);
}

std::vector<std::string> words_in(std::string_view name) {
  const auto is_small = [](char c) {
    return (c >= 'a' && c <= 'z') || static_cast<unsigned char>(c) >= 0x80;
  };
  const auto is_capital = [](char c) { return c >= 'A' && c <= 'Z'; };
  std::vector<std::string> words;
  char before = ' ';
  for (const char& letter : name) {
    const bool goes_on = is_capital(before) || (is_small(before) && is_small(letter));
    before = letter;
    if (!is_small(letter) && !is_capital(letter)) continue;
    if (!goes_on) words.emplace_back();
    words.back() += lower_case({&letter, 1});
  }
  return words;
}

bool names_ids(std::string_view name) {
  std::vector<std::string> words = words_in(name);
  if (std::ranges::count(words, "id") > 0) return true;
  if (words.size() == 2 && (words[1] == "no" || words[1] == "nr" || words[1] == "number")) words.pop_back();
  constexpr std::array<std::string_view, 6> people{"subject",  "patient",     "person",
                                                   "customer", "participant", "mrn"};
  return words.size() == 1 && std::ranges::count(people, words[0]) > 0;
}

std::size_t letters_in(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; }));
}

}  // namespace flatnet::table
