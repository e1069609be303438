#include "core/fail.hpp"

#include <cerrno>
#include <system_error>

namespace flatnet {

std::string last_error() { return std::generic_category().message(errno); }

std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    result += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return result;
}

std::string quote(std::string_view text) {
  std::size_t longest = 80;
  // The cut must not fall within a character of UTF-8.
  while (longest > 77 && longest < text.size() && (static_cast<unsigned char>(text[longest]) & 0xc0) == 0x80)
    --longest;
  return fmt::format("'{}{}'", printable(text.substr(0, longest)), text.size() > longest ? "..." : "");
}

}  // namespace flatnet
