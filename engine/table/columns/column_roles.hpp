// Decides from a column's survey whether it holds numbers, dates or categories, or is to be left out.
#pragma once

#include "table/columns/survey.hpp"
#include "table/read/note.hpp"

namespace flatnet::table {

enum class Role : std::uint8_t { number, logarithm, date, category, left_out };

/// An input column, and what the settings say of it.
struct InputColumn {
  std::size_t column;
  std::string name;
  std::optional<Role> declared{};
  Role role = Role::number;
};

/// How freely a table's columns may be interpreted.
struct ColumnPolicy {
  bool repairs;  ///< Gaps, dates, amounts and ids are dealt with, not refused.
  bool guesses;  ///< A column of numbers may be taken for ids or codes.
  NoteCallback on_note;
};

/// Returns the column's role. Throws if the column cannot be used, and tells the user why if it is left out.
Role role_of(const InputColumn& input, const Survey& survey, const ColumnPolicy& policy);

/// Throws unless the column holds numbers that can be read as they are, or with their `logarithm` taken.
void check_numbers(const std::string& name, const Survey& survey, bool logarithm, const ColumnPolicy& policy);
/// Suggests `log_scale` to the user if the numbers span several decades.
void note_decades(const std::string& name, const Survey& survey, const ColumnPolicy& policy);
/// Whether a column of few values has a pair such as 3.1 and 3.10, which are one number but two codes.
bool has_twin_codes(const Survey& survey);

}  // namespace flatnet::table
