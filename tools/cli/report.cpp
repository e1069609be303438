#include "report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace flatnet::cli {

void print_report(const nlohmann::ordered_json& report, bool as_json) {
  if (as_json) {
    fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
    return;
  }
  std::size_t width = 0;
  for (const auto& field : report.items()) width = std::max(width, field.key().size());
  for (const auto& [key, value] : report.items()) {
    std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    if (value.is_number_float()) text = fmt::format("{:.5g}", value.get<double>());
    fmt::print("{:<{}}  {}\n", key, width, text);
  }
}

}  // namespace flatnet::cli
