#include "report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

namespace flatnet::cli {

std::string with_flags(std::string text) {
  const std::map<std::string, std::string> other_names{{"--header", "--header or --no-header"},
                                                       {"--warmup-steps", "--warmup"},
                                                       {"--clip-norm", "--clip"},
                                                       {"--shapes", "--shape"},
                                                       {"--constants", "--constant"}};
  for (std::size_t start = text.find('`'); start != std::string::npos; start = text.find('`', start + 1)) {
    const std::size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", start + 1);
    if (end == std::string::npos || end == start + 1 || text[end] != '`') continue;
    std::string flag = "--" + text.substr(start + 1, end - start - 1);
    std::ranges::replace(flag, '_', '-');
    text.replace(start, end + 1 - start, other_names.contains(flag) ? other_names.at(flag) : flag);
  }
  return text;
}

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
