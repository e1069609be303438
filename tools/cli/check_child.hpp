#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace flatnet::cli {

struct ChildOutcome {
  enum class End : std::uint8_t { finished, crashed, hung };

  End end = End::finished;
  std::string cause{};               ///< For people, unless it finished.
  std::vector<std::string> lines{};  ///< What it sent before that.
};

using SendLine = std::function<void(const std::string&)>;

/// Runs `work` in a process of its own, which is killed if it sends nothing for so long. The caller must not
/// have used OpenCL or the host's threads, which do not survive a fork.
ChildOutcome run_in_child(const std::function<void(const SendLine&)>& work, std::chrono::seconds patience);

}  // namespace flatnet::cli
