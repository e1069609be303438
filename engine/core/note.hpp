// Prints notes for the user on standard error.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <utility>

namespace flatnet {

/// Unlike `fmt::print`, this does not throw when the write fails, so the work goes on.
template <class... Args>
void print_note(fmt::format_string<Args...> format, Args&&... args) {
  std::fputs(fmt::format(format, std::forward<Args>(args)...).c_str(), stderr);
}

}  // namespace flatnet
