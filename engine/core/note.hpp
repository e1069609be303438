#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <utility>

namespace flatnet {

/// Writes to standard error. Unlike `fmt::print`, it lets the work go on when nobody can read that.
template <class... Args>
void print_note(fmt::format_string<Args...> format, Args&&... args) {
  std::fputs(fmt::format(format, std::forward<Args>(args)...).c_str(), stderr);
}

}  // namespace flatnet
