// Parses the JSON in files that may be damaged.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "core/fail.hpp"
#include "flatnet/types.hpp"

namespace flatnet {

/// Parses JSON, but refuses nesting deeper than flatnet writes, since copying such a value could overflow the
/// stack. The JSON library's own hook for such checks takes quadratic time on a list of objects.
inline nlohmann::json parse_json(std::string_view text, std::size_t most_values = Range::to_end) {
  std::ptrdiff_t depth = 0;
  std::size_t values = 1;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > 8) fail("its description is nested too deeply");
    if (letter == ',' && ++values > most_values) fail("its description has more than {} values", most_values);
  }
  return nlohmann::json::parse(text);
}

/// Returns a count, or throws. The JSON library would silently wrap a negative number and cut a fraction.
inline std::size_t count_in(const nlohmann::json& value) {
  if (!value.is_number_unsigned()) fail("it has {} where a count belongs", quote(value.dump()));
  return value.get<std::size_t>();
}

}  // namespace flatnet
