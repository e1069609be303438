// The process as a whole: its limits, environment, libraries, ancestors and children.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "flatnet/export.h"

namespace flatnet::platform {

/// What a container or a batch system lets this process use.
struct ProcessLimits {
  static constexpr std::size_t unlimited = SIZE_MAX;

  std::size_t cores = unlimited;  ///< The quota of processor time, rounded up.
  std::size_t memory_bytes = unlimited;
};

/// Returns the limits as they were at most a second ago, since they can change. It takes no lock.
FLATNET_INTERNAL ProcessLimits process_limits();

FLATNET_INTERNAL int process_id();

/// Sets an environment variable. One that is set already keeps its value, unless `overwrite` is true.
FLATNET_INTERNAL void set_variable(const char* name, const std::string& value, bool overwrite = false);

/// From now on, the child of every fork calls `handler` before it goes on.
void on_fork(void (*handler)());

/// Loads a library for good, and returns the address of one of its symbols. It looks first beside flatnet's
/// own library. If it fails, it returns null and sets `cause`.
FLATNET_INTERNAL void* load_symbol(const char* library, const char* symbol, std::string& cause);

/// Returns whether an ancestor of this process has loaded a library whose name starts with `library`. The
/// search goes up from the parent, and ends at the first process whose environment lacks `variable`.
FLATNET_INTERNAL bool ancestor_has_loaded(const std::string& library, const std::string& variable);

struct ChildOutcome {
  enum class End : std::uint8_t { finished, crashed, hung };

  End end = End::finished;
  std::string cause{};               ///< Says for a message why the child did not finish.
  std::vector<std::string> lines{};  ///< What the child sent before it ended.
};

/// Sends a line of text, which must not be empty, to the parent.
using SendLine = std::function<void(const std::string&)>;

/// Runs `work` in a child process, which is killed if it sends nothing for as long as `patience`. The caller
/// must not have used OpenCL or the host's threads, which do not survive a fork.
FLATNET_INTERNAL ChildOutcome run_in_child(const std::function<void(const SendLine&)>& work,
                                           std::chrono::seconds patience);

}  // namespace flatnet::platform
