#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace flatnet::cli {

/// The engine writes a setting's name as `log_scale`, which here is --log-scale.
std::string with_flags(std::string text);

/// Prints a report as JSON, or for people as a line for each field.
void print_report(const nlohmann::ordered_json& report, bool as_json);

}  // namespace flatnet::cli
