#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// When two texts are one name or one label.
namespace flatnet::table {

/// A label's one spelling, so that 1.0 and 1 are one. So are true and TRUE, and é as one character and as
/// two.
std::string spelled(std::string_view text, std::optional<double> number);
/// For text from a model or a setting, in which numbers have a decimal point.
std::string spelled(std::string_view text);

/// What names have in common if they differ only in case or in Unicode's form.
std::string folded(std::string_view text);
/// The same for labels, in which a last full stop and a number's extra zeros do not count, and a single
/// letter's case does.
std::string label_key(std::string_view label);

/// The lower-case words of a name such as order_id or CustomerID.
std::vector<std::string> words_in(std::string_view name);

/// Whether a column's name says that it tells people or things apart, as order_id and patient_no do.
bool names_ids(std::string_view name);

/// The characters in UTF-8 text.
std::size_t letters_in(std::string_view text);

}  // namespace flatnet::table
