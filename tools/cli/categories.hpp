#pragma once

#include "all_rows.hpp"

namespace flatnet::cli {

/// For each of the `inputs`: its categories if it holds text or is `declared` to have them; none for numbers.
/// Throws at a stray word among numbers, and for a column in which hardly a value repeats.
std::vector<std::vector<std::string>> categories_of(AllRows& rows, const Columns& inputs,
                                                    const Columns& declared);

/// Makes one label, in the commonest spelling, of those that share a `label_key`, and says so on standard
/// error. `option` is the one that keeps them apart.
void merge_spellings(std::vector<Tally>& tallies, const char* option);

}  // namespace flatnet::cli
