#pragma once

#include "block.hpp"

namespace flatnet::cli {

/// The categories of an input column of text, or of any that is `declared` to have them; none for numbers.
/// Throws at a stray word among numbers, and for a column in which hardly a value repeats.
std::vector<std::string> categories_of(const Block& block, std::size_t column, bool declared);

}  // namespace flatnet::cli
