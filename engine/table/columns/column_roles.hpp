#pragma once

#include "table/columns/survey.hpp"
#include "table/read/job.hpp"

namespace flatnet::table {

enum class Role : std::uint8_t { number, logarithm, date, category, left_out };

/// An input column, and what the settings say of it.
struct InputColumn {
  std::size_t column;
  std::string name;
  std::optional<Role> declared{};
  Role role = Role::number;
};

/// What may be done about a table's columns.
struct Leeway {
  bool mends;    ///< Gaps, dates, amounts and ids are dealt with, and not refused.
  bool guesses;  ///< A column of numbers may be an id or a code.
  NoteCallback on_note;
};

/// Throws at a column that cannot be used, and says why one is left out.
Role role_of(const InputColumn& input, const Survey& survey, const Leeway& leeway);

/// Throws unless the column holds numbers that can be read as they are, or with their `logarithm` taken.
void check_numbers(const std::string& name, const Survey& survey, bool logarithm, const Leeway& leeway);
/// Points to `log_scale` if the numbers span several decades.
void note_decades(const std::string& name, const Survey& survey, const Leeway& leeway);
/// Whether a few values include some such as 3.1 and 3.10, which are one number but two codes.
bool has_twin_codes(const Survey& survey);

}  // namespace flatnet::table
