// Reads a process's limits on processor time and memory from Linux's control groups, in version 1 or 2.
#pragma once

#include <filesystem>

#include "core/platform/process.hpp"

namespace flatnet::platform {

/// Returns the tightest limits on the groups that the file `membership` lists, and on their ancestors.
/// `mounts` is the folder that holds the hierarchies.
ProcessLimits read_cgroup_limits(const std::filesystem::path& membership,
                                 const std::filesystem::path& mounts);

}  // namespace flatnet::platform
