#pragma once

#include <cstddef>
#include <filesystem>
#include <limits>

namespace flatnet {

/// What a container or a batch system lets this process use.
struct CgroupLimits {
  static constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

  std::size_t cores = unlimited;  ///< The quota of processor time, rounded up.
  std::size_t memory_bytes = unlimited;
};

/// The tightest limits on the groups that `membership` lists and on their ancestors, in either version of
/// cgroups. `mounts` is the folder that holds the hierarchies.
CgroupLimits read_cgroup_limits(const std::filesystem::path& membership, const std::filesystem::path& mounts);

/// Those of this process. They can change while it runs, so they are read again once a second.
CgroupLimits cgroup_limits();

}  // namespace flatnet
