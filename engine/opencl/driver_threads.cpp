#include "opencl/driver_threads.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "core/core_set.hpp"

namespace flatnet::opencl {
namespace {

/// A new thread inherits its maker's name. That tells the driver's from any that the program starts
/// meanwhile.
constexpr const char* driver_thread_name = "flatnet-opencl";

std::vector<pid_t> driver_threads() {
  std::vector<pid_t> threads;
  std::error_code error;
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end; !error && task != end;
       task.increment(error)) {
    std::string name;
    std::ifstream(task->path() / "comm") >> name;
    if (name == driver_thread_name) threads.push_back(std::stoi(task->path().filename()));
  }
  return threads;
}

}  // namespace

DriverThreads::DriverThreads() {
  pthread_getname_np(pthread_self(), own_name_.data(), own_name_.size());
  pthread_setname_np(pthread_self(), driver_thread_name);
}

DriverThreads::~DriverThreads() { pthread_setname_np(pthread_self(), own_name_.data()); }

void DriverThreads::spread(std::size_t count) const {
  // Whoever sets PoCL's own variable has chosen already.
  if (std::getenv("POCL_AFFINITY") != nullptr) return;
  const CoreSet allowed = CoreSet::of_this_thread();
  std::vector<pid_t> threads = driver_threads();
  std::erase(threads, gettid());
  // A newer PoCL starts a thread for callbacks before its workers.
  if (threads.size() == count + 1) threads.erase(threads.begin());
  if (threads.size() != count || count != allowed.count()) return;
  for (const std::size_t core : allowed.members()) {
    CoreSet own;
    own.add(core);
    own.bind(threads.back());
    threads.pop_back();
  }
}

}  // namespace flatnet::opencl
