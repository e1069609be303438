#include "host/memory.hpp"

#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/platform/memory.hpp"
#include "core/platform/process.hpp"
#include "core/platform/threads.hpp"

namespace flatnet::host {
namespace {

// A plain pointer stays usable after the thread's other `thread_local` objects are destroyed. So a static
// object's destructor can still compute on the main thread.
thread_local ScratchSet* thread_set = nullptr;

/// The set that a `ScratchLoan` has lent to this thread. Real-time calls use it, so it is no `thread_local`.
const platform::ThreadPointer& lent_set() {
  static const platform::ThreadPointer pointer;
  return pointer;
}

}  // namespace

std::shared_ptr<void> allocate_aligned(std::size_t bytes) {
  // The system would grant more than the limit, and then kill the process as it filled the memory.
  if (const std::size_t limit = platform::process_limits().memory_bytes; bytes > limit) {
    fail<ResourceError>("cannot allocate {} on the host, where this process's cgroup allows {}",
                        bytes_text(bytes), bytes_text(limit));
  }
  constexpr std::size_t vector = 64;
  std::shared_ptr<void> memory = platform::allocate(bytes + vector, vector);
  if (!memory) fail<ResourceError>("cannot allocate {} on the host", bytes_text(bytes));
  return memory;
}

Scratch& thread_scratch(ScratchUse use) {
  if (void* const lent = lent_set().get())
    return (*static_cast<ScratchSet*>(lent))[static_cast<std::size_t>(use)];
  struct Owner {
    ~Owner() { delete std::exchange(thread_set, nullptr); }
  };
  if (thread_set == nullptr) {
    thread_set = new ScratchSet;
    thread_local const Owner owner;
  }
  return (*thread_set)[static_cast<std::size_t>(use)];
}

ScratchLoan::ScratchLoan(ScratchSet& set) : own_(static_cast<ScratchSet*>(lent_set().get())) {
  lent_set().set(&set);
}

ScratchLoan::~ScratchLoan() { lent_set().set(own_); }

}  // namespace flatnet::host
