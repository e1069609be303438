// Throws errors with formatted messages, and makes a user's text safe to show in them.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "flatnet/error.hpp"

namespace flatnet {

template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::format(format, std::forward<Args>(args)...));
}

/// Returns the message for the current value of `errno`.
FLATNET_INTERNAL std::string last_error();

/// Returns a user's text in quotes, cut to about 80 bytes, and with its control characters escaped.
FLATNET_INTERNAL std::string quote(std::string_view text);

/// Returns a user's text with its control characters escaped, since a terminal would obey them.
FLATNET_INTERNAL std::string printable(std::string_view text);

}  // namespace flatnet
