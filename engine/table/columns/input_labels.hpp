// Turns a surveyed column into a network's inputs, which `Labels` describe: one-hot categories, a code for an
// embedding, a date with its cycles, or a number with a flag for gaps.
#pragma once

#include "table/columns/column_roles.hpp"

namespace flatnet::table {

/// An empty cell's category is NA, as in R. If the column has that word as a value too, it is the second
/// name.
inline constexpr std::string_view missing_category = "NA";
inline constexpr std::string_view empty_category = "(empty)";

/// Appends a column's inputs to `labels`, with their categories and readings. With more than `most_one_hot`
/// categories, a single input holds a code for an embedding.
void add_inputs(Labels& labels, const InputColumn& input, const Survey& survey, std::size_t most_one_hot,
                const NoteCallback& on_note);

/// Returns the number of entries in the embedding that all the columns with codes share.
std::size_t code_count(const Labels& labels);

}  // namespace flatnet::table
