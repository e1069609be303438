#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace flatnet {

/// The number that is the whole of the text, as C++ writes it.
template <class Number>
std::optional<Number> plain_number(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// A number as people write it, given the decimal mark ('.' or ','). The other mark, a space or an apostrophe
/// may group thousands. Also `true`, `false`, `nan` and `inf`, and amounts such as $5 or 13.5%, whose unit is
/// dropped.
std::optional<double> parse_number(std::string_view text, char decimal);

/// The sign of a currency or of per cent in a text, or nothing.
std::string_view unit_of(std::string_view text);

/// With either decimal mark.
bool is_number(std::string_view text);

/// Whether a cell is empty or says so, as NA does.
bool means_missing(std::string_view text);

/// The same among numbers or dates, where a dash or None cannot be a value either.
bool means_no_number(std::string_view text);

/// Without the spaces around it, the non-breaking kind included.
std::string_view trimmed(std::string_view text);

/// For ASCII letters, whatever the locale.
bool equal_ignoring_case(std::string_view a, std::string_view b);
std::string lower_case(std::string_view text);

}  // namespace flatnet
