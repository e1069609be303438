#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "core/fail.hpp"

namespace flatnet {

/// Refuses nesting deeper than flatnet writes, since copying such a value could overflow the stack.
inline nlohmann::json parse_json(std::string_view text) {
  return nlohmann::json::parse(
      text, [](int depth, nlohmann::json::parse_event_t /*event*/, const nlohmann::json& /*value*/) {
        if (depth > 8) fail("its description is nested too deeply");
        return true;
      });
}

}  // namespace flatnet
