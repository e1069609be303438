#include "core/platform/linux/cgroup.hpp"

#include <locale>

#include "support/support.hpp"

using namespace support;

namespace {

/// The limits of a process with these lines in /proc/self/cgroup, and these files below /sys/fs/cgroup.
std::pair<std::size_t, std::size_t> limits_under(
    const std::string& membership, const std::vector<std::pair<std::string, std::string>>& files) {
  const Folder folder;
  folder.write("membership", membership);
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((folder / name).parent_path());
    folder.write(name, content + "\n");
  }
  const platform::ProcessLimits limits = platform::read_cgroup_limits(folder / "membership", folder.path());
  return {limits.cores, limits.memory_bytes};
}

/// As in French, which groups thousands with a space.
struct SpacedThousands : std::numpunct<char> {
  [[nodiscard]] char do_thousands_sep() const override { return ' '; }
  [[nodiscard]] std::string do_grouping() const override { return "\3"; }
};

}  // namespace

TEST_CASE("the tightest limit among a cgroup and its ancestors holds") {
  using Limits = std::pair<std::size_t, std::size_t>;
  constexpr std::size_t none = platform::ProcessLimits::unlimited;
  CHECK(limits_under("0::/jobs/mine\n", {{"jobs/cpu.max", "250000 100000"},
                                         {"jobs/memory.max", "max"},
                                         {"jobs/mine/cpu.max", "max 100000"},
                                         {"jobs/mine/memory.max", "1073741824"},
                                         {"jobs/other/cpu.max", "1000 100000"}}) == Limits(3, 1 << 30));
  CHECK(limits_under("0::/\n", {{"cpu.max", "10000 100000"}}) == Limits(1, none));
  // Version 1, in a container that sees only its own group.
  CHECK(limits_under("5:cpuset:/docker/a\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/\n",
                     {{"cpu/cpu.cfs_quota_us", "400000"},
                      {"cpu/cpu.cfs_period_us", "100000"},
                      {"memory/memory.limit_in_bytes", "4096"}}) == Limits(4, 4096));
  CHECK(limits_under("1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}) ==
        Limits(none, none));
  for (const char* odd : {"", "nonsense", "0::/\n"})
    CHECK(limits_under(odd, {{"cpu.max", "5 0"}, {"memory.max", ""}}) == Limits(none, none));
}

TEST_CASE("a cgroup's quota is read whatever the global locale") {
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new SpacedThousands));
  const auto limits = limits_under("0::/\n", {{"cpu.max", "200000 100000"}, {"memory.max", "1048576"}});
  std::locale::global(before);
  CHECK(limits == std::pair<std::size_t, std::size_t>(2, 1 << 20));
}
