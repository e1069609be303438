#pragma once

#include <nlohmann/json_fwd.hpp>

namespace flatnet::cli {

/// Prints a report as JSON, or for people as a line for each field.
void print_report(const nlohmann::ordered_json& report, bool as_json);

}  // namespace flatnet::cli
