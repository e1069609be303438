#include "core/core_set.hpp"

#include <algorithm>

namespace flatnet {

CoreSet CoreSet::of_this_thread() {
  for (CoreSet set; set.used_ <= set.parts_.size(); set.used_ *= 2) {
    if (sched_getaffinity(0, set.bytes(), set.parts_.data()) == 0) return set;
  }
  return {};
}

void CoreSet::add(std::size_t core) {
  used_ = std::clamp(core / CPU_SETSIZE + 1, used_, parts_.size());
  CPU_SET_S(core, bytes(), parts_.data());
}

std::size_t CoreSet::count() const { return static_cast<std::size_t>(CPU_COUNT_S(bytes(), parts_.data())); }

std::vector<std::size_t> CoreSet::members() const {
  std::vector<std::size_t> cores;
  for (std::size_t core = 0; core < used_ * CPU_SETSIZE; ++core) {
    if (CPU_ISSET_S(core, bytes(), parts_.data())) cores.push_back(core);
  }
  return cores;
}

void CoreSet::bind(pid_t thread) const { sched_setaffinity(thread, bytes(), parts_.data()); }

bool CoreSet::operator==(const CoreSet& other) const {
  return CPU_EQUAL_S(std::max(bytes(), other.bytes()), parts_.data(), other.parts_.data());
}

}  // namespace flatnet
