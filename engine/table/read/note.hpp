// Tells the user what was done to a column or to some rows.
#pragma once

#include "core/fail.hpp"
#include "flatnet/table.hpp"

namespace flatnet::table {

/// Formats a line and gives it to the callback, if there is one.
template <class... Args>
void note(const NoteCallback& callback, fmt::format_string<Args...> format, Args&&... args) {
  if (callback) callback(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace flatnet::table
