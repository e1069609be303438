#pragma once

#include <optional>
#include <string_view>

namespace flatnet {

/// A number as people write it, given the decimal mark ('.' or ','). The other mark, a space or an apostrophe
/// may group thousands. Also `true`, `false`, `nan` and `inf`.
std::optional<double> parse_number(std::string_view text, char decimal);

/// Without the spaces around it, the non-breaking kind included.
std::string_view trimmed(std::string_view text);

/// For ASCII letters, whatever the locale.
bool equal_ignoring_case(std::string_view a, std::string_view b);

}  // namespace flatnet
