// Reads numbers, amounts and marks for missing values as people write them in tables. It also has small
// helpers for scanning text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/plain_number.hpp"
#include "flatnet/export.h"

namespace flatnet {

/// Parses a number, given the decimal mark ('.' or ','). The other mark, a space or an apostrophe may group
/// thousands. It also reads `true`, `false`, `nan` and `inf`, a negative number in brackets, and amounts such
/// as $5, 13.5% or 12 km, whose unit it drops.
FLATNET_INTERNAL std::optional<double> parse_number(std::string_view text, char decimal);

/// Returns the currency or per cent sign in a text, or else the word after its number, or "".
std::string_view unit_of(std::string_view text);
/// Whether the text's unit is a word. Only the rest of its column can show that such a cell is an amount, and
/// not 12 Elm or 2nd.
bool has_unit_word(std::string_view text);
/// Whether an amount in `unit` belongs among those in `usual`. A currency sign may be left out.
bool fits_unit(std::string_view unit, std::string_view usual);

/// Whether the text is a number with either decimal mark, and has no unit word.
bool is_number(std::string_view text);

/// Whether a cell is empty or says so, as NA does.
bool means_missing(std::string_view text);

/// Whether a cell in a column of numbers or dates is missing. There a dash, None or #DIV/0! counts too.
bool means_no_number(std::string_view text);

/// Returns the text without the spaces around it, non-breaking ones included.
FLATNET_INTERNAL std::string_view trimmed(std::string_view text);

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
/// These take something from the front of a text. Any character outside ASCII counts as a letter.
bool consume(std::string_view& text, std::string_view prefix);
std::string_view take_digits(std::string_view& text, std::size_t most = std::string_view::npos);
std::string_view take_letters(std::string_view& text, std::size_t most = std::string_view::npos);

/// These two know only the case of ASCII letters, whatever the locale.
bool equal_ignoring_case(std::string_view a, std::string_view b);
FLATNET_INTERNAL std::string lower_case(std::string_view text);

}  // namespace flatnet
