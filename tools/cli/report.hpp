// Prints a command's report, and words the engine's messages for the command line.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace flatnet::cli {

/// Returns the text with each setting's name, such as `log_scale`, replaced by its option, such as
/// --log-scale.
std::string with_flags(std::string text);

/// Prints a report as JSON, or for people as a line for each field.
void print_report(const nlohmann::ordered_json& report, bool as_json);

}  // namespace flatnet::cli
