// Reads a number that a program wrote. formats/numbers.hpp reads numbers as people write them.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace flatnet {

/// Returns the number that is the whole of the text, in C++'s notation, or nothing.
template <class Number>
std::optional<Number> plain_number(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace flatnet
