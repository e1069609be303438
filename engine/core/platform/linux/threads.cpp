// Threads' names, affinity, semaphores and cancellation on Linux.
#include "core/platform/threads.hpp"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace flatnet::platform {
namespace {

/// Views the storage that the header reserves as the system's own type.
template <class Native, class Storage>
Native* as_native(Storage& storage) {
  static_assert(sizeof(Native) <= sizeof storage && alignof(Native) <= alignof(Storage));
  return reinterpret_cast<Native*>(storage.data());
}

}  // namespace

std::string rename_thread(const char* name) {
  std::array<char, 16> old{};
  pthread_getname_np(pthread_self(), old.data(), old.size());
  pthread_setname_np(pthread_self(), name);
  return old.data();
}

std::vector<ThreadId> other_threads_named(const char* name) {
  std::vector<ThreadId> threads;
  std::error_code error;
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end; !error && task != end;
       task.increment(error)) {
    std::string found;
    std::ifstream(task->path() / "comm") >> found;
    if (found == name) threads.push_back(std::stoi(task->path().filename()));
  }
  std::erase(threads, gettid());
  return threads;
}

std::size_t online_cores() { return static_cast<std::size_t>(sysconf(_SC_NPROCESSORS_ONLN)); }

// Linux refuses to fill a mask that is too short for all the CPUs that the machine could have, even if few
// are present.
CoreSet CoreSet::of_this_thread() {
  for (CoreSet set; set.bytes_ <= sizeof set.mask_; set.bytes_ *= 2) {
    if (sched_getaffinity(0, set.bytes_, as_native<cpu_set_t>(set.mask_)) == 0) return set;
  }
  return {};
}

void CoreSet::add(std::size_t core) {
  bytes_ = std::clamp<std::size_t>(CPU_ALLOC_SIZE(core + 1), bytes_, sizeof mask_);
  CPU_SET_S(core, bytes_, as_native<cpu_set_t>(mask_));
}

std::size_t CoreSet::count() const { return CPU_COUNT_S(bytes_, as_native<const cpu_set_t>(mask_)); }

std::vector<std::size_t> CoreSet::members() const {
  std::vector<std::size_t> cores;
  for (std::size_t core = 0; core < 8 * bytes_; ++core) {
    if (CPU_ISSET_S(core, bytes_, as_native<const cpu_set_t>(mask_))) cores.push_back(core);
  }
  return cores;
}

void CoreSet::bind(ThreadId thread) const {
  sched_setaffinity(thread, bytes_, as_native<const cpu_set_t>(mask_));
}

bool CoreSet::operator==(const CoreSet& other) const {
  return CPU_EQUAL_S(std::max(bytes_, other.bytes_), mask_.data(), other.mask_.data());
}

Semaphore::Semaphore() { sem_init(as_native<sem_t>(native_), 0, 0); }

void Semaphore::post() { sem_post(as_native<sem_t>(native_)); }

void Semaphore::wait() {
  // A signal's handler cuts the wait short.
  while (sem_wait(as_native<sem_t>(native_)) != 0) continue;
}

ThreadPointer::ThreadPointer() {
  pthread_key_t key{};
  if (pthread_key_create(&key, nullptr) != 0) throw std::bad_alloc();
  key_ = key;
}

void* ThreadPointer::get() const { return pthread_getspecific(static_cast<pthread_key_t>(key_)); }

void ThreadPointer::set(void* value) const {
  if (pthread_setspecific(static_cast<pthread_key_t>(key_), value) != 0) throw std::bad_alloc();
}

void exit_if_cancelled() { pthread_testcancel(); }

NoCancellation::NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &callers_state_); }

NoCancellation::~NoCancellation() { pthread_setcancelstate(callers_state_, &callers_state_); }

}  // namespace flatnet::platform
