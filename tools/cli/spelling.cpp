#include "spelling.hpp"

#include <fmt/core.h>
#include <unicase.h>
#include <uninorm.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "formats/numbers.hpp"

namespace flatnet::cli {
namespace {

const std::uint8_t* units_of(std::string_view text) {
  return reinterpret_cast<const std::uint8_t*>(text.data());
}

/// Takes over a result of libunistring.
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
  // Past this, two whole numbers can be one double.
  if (std::abs(*number) > 0x1p53 && !text.empty()) return std::string(text);
  return fmt::format("{}", *number + 0.0);
}

std::string spelled(std::string_view text) { return spelled(text, parse_number(text, '.')); }

std::string folded(std::string_view text) {
  std::size_t size = 0;
  std::uint8_t* const units = u8_tolower(units_of(text), text.size(), nullptr, UNINORM_NFKC, nullptr, &size);
  return taken(units, size);
}

std::string label_key(std::string_view label) {
  std::string whole = composed(label);
  if (whole.size() > 1 && whole.ends_with('.')) whole.pop_back();
  if (letters_in(whole) == 1) return whole;
  return folded(whole);
}

std::size_t letters_in(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; }));
}

}  // namespace flatnet::cli
