#pragma once

#include <sched.h>

#include <array>
#include <cstddef>
#include <vector>

namespace flatnet {

/// An affinity mask. One `cpu_set_t` has room for 1,024 CPUs, and Linux refuses to fill it on a machine that
/// could have more, even if few are present.
class CoreSet {
 public:
  /// The CPUs that the calling thread may run on. The set is empty if the system does not say.
  static CoreSet of_this_thread();

  void add(std::size_t core);
  [[nodiscard]] std::size_t count() const;
  /// The CPUs' numbers, in rising order.
  [[nodiscard]] std::vector<std::size_t> members() const;
  /// Keeps a thread to these CPUs. 0 means the calling thread.
  void bind(pid_t thread = 0) const;

  bool operator==(const CoreSet& other) const;

 private:
  [[nodiscard]] std::size_t bytes() const { return used_ * sizeof(cpu_set_t); }

  /// Workers compare their mask with their caller's for every task, so only the parts in use are read.
  std::size_t used_ = 1;
  /// Linux can be built for at most 8,192 CPUs. A fixed size lets a warm call copy this without allocating.
  std::array<cpu_set_t, 8192 / CPU_SETSIZE> parts_{};
};

}  // namespace flatnet
