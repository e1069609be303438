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

/// A user's text for a message: in quotes, cut short, and without control characters.
std::string quote(std::string_view text);

/// A user's text without the control characters that a terminal would obey.
std::string printable(std::string_view text);

}  // namespace flatnet
