#pragma once

#include "table/columns/column_roles.hpp"

namespace flatnet::table {

/// The category of an empty cell. It is R's word for one, unless the column has that word too.
inline constexpr std::string_view missing_category = "NA";
inline constexpr std::string_view empty_category = "(empty)";

/// Appends a column's inputs to `labels`, with their categories and readings. Above `most_one_hot`
/// categories, one input holds a code.
void add_inputs(Labels& labels, const InputColumn& input, const Survey& survey, std::size_t most_one_hot,
                const NoteCallback& on_note);

/// The entries of the one table in which all the codes are looked up.
std::size_t code_count(const Labels& labels);

}  // namespace flatnet::table
