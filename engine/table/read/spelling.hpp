// Decides when two texts are the same name or the same label.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flatnet/export.h"

namespace flatnet::table {

/// Returns a label's canonical spelling, which is the same for 1.0 and 1, for true and TRUE, and for é as one
/// character and as two. `number` is the text's value, if it has one.
std::string spelled(std::string_view text, std::optional<double> number);
/// The same for text from a model or a setting, in which numbers have a decimal point.
std::string spelled(std::string_view text);

/// Returns a key that is equal for names that differ only in case or in their Unicode normal form.
FLATNET_INTERNAL std::string folded(std::string_view text);
/// Returns such a key for a label. It also ignores a last full stop and a number's extra zeros, but it keeps
/// the case of a single letter.
std::string label_key(std::string_view label);

/// Returns the lower-case words of a name such as order_id or CustomerID.
std::vector<std::string> words_in(std::string_view name);

/// Whether a column's name says that it tells people or things apart, as order_id and patient_no do.
bool names_ids(std::string_view name);

/// Counts the characters in UTF-8 text.
FLATNET_INTERNAL std::size_t letters_in(std::string_view text);

}  // namespace flatnet::table
