// Collects the errors in a file's columns, so that one run reports them all.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <span>
#include <string>
#include <vector>

#include "core/fail.hpp"

namespace flatnet::table {

class Problems {
 public:
  template <class Check>
  void collect(const Check& check) {
    try {
      check();
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      messages_.emplace_back(error.what());
    }
  }

  void throw_any(const std::string& file) const {
    constexpr std::size_t most_shown = 30;
    if (messages_.empty()) return;
    if (messages_.size() == 1) throw Error(messages_[0]);
    const std::size_t shown = std::min(messages_.size(), most_shown);
    fail("{} has {} problems:\n  {}{}", file, messages_.size(),
         fmt::join(std::span(messages_).first(shown), "\n  "), shown < messages_.size() ? "\n  ..." : "");
  }

 private:
  std::vector<std::string> messages_;
};

}  // namespace flatnet::table
