#include "core/platform/linux/cgroup.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <fstream>
#include <string>

#include "core/basics.hpp"
#include "core/float_environment.hpp"
#include "core/platform/threads.hpp"
#include "core/platform/time.hpp"

namespace flatnet::platform {
namespace {

/// Returns the first two numbers in a file. 0 stands for one that is missing, and for no limit, which the
/// kernel writes as `max` or -1.
std::array<std::size_t, 2> numbers_in(const std::filesystem::path& path) {
  std::array<std::size_t, 2> numbers{};
  std::ifstream file(path);
  for (std::size_t& number : numbers) {
    // The stream itself would read a number by the global locale, in which a space may group its digits.
    if (std::string word; file >> word) std::from_chars(word.data(), word.data() + word.size(), number);
  }
  return numbers;
}

/// Lowers the limits to those of one group.
void tighten(ProcessLimits& limits, const std::filesystem::path& group) {
  const auto limit_in = [&](const char* name) { return numbers_in(group / name)[0]; };
  const auto allow_time = [&](std::size_t quota, std::size_t period) {
    if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, ceil_div(quota, period));
  };
  const auto [v2_quota, v2_period] = numbers_in(group / "cpu.max");
  allow_time(v2_quota, v2_period);
  allow_time(limit_in("cpu.cfs_quota_us"), limit_in("cpu.cfs_period_us"));
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (const std::size_t bytes = limit_in(name)) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

}  // namespace

ProcessLimits read_cgroup_limits(const std::filesystem::path& membership,
                                 const std::filesystem::path& mounts) {
  ProcessLimits limits;
  std::ifstream file(membership);
  // A line is `id:controllers:path`. Version 2 has one hierarchy, which names no controller.
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    const std::string listed = ',' + controllers + ',';
    const bool has_cpu = listed.find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !has_cpu && listed.find(",memory,") == std::string::npos) continue;
    // A container may see only its own group, at the top, and none of the folders on its path.
    std::filesystem::path group = mounts / (controllers.empty() ? "" : has_cpu ? "cpu" : "memory");
    tighten(limits, group);
    for (const std::filesystem::path& part : std::filesystem::path(path).relative_path())
      tighten(limits, group /= part);
  }
  return limits;
}

// There is no lock, since a forked child would wait for ever on one that another thread held.
ProcessLimits process_limits() {
  static std::atomic<std::size_t> cores;
  static std::atomic<std::size_t> memory_bytes;
  static std::atomic<std::chrono::nanoseconds> due;
  if (const std::chrono::nanoseconds now = coarse_time(); now >= due.load()) {
    const DefaultVectorFloats floats;
    // Reading a file is a cancellation point, which the callers that never block do not expect.
    const NoCancellation whole;
    const ProcessLimits limits = read_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
    cores = limits.cores;
    memory_bytes = limits.memory_bytes;
    due = now + std::chrono::seconds(1);
  }
  return {cores, memory_bytes};
}

}  // namespace flatnet::platform
