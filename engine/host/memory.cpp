#include "host/memory.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <utility>

#include "core/basics.hpp"
#include "core/cgroup.hpp"
#include "core/fail.hpp"

namespace flatnet::host {
namespace {

// A plain pointer outlives its owner, so a static object's destructor can still compute on the main thread.
thread_local ScratchSet* thread_set = nullptr;

}  // namespace

std::shared_ptr<void> allocate_aligned(std::size_t bytes) {
  // The system would grant it, and kill the process once it was filled.
  if (const std::size_t limit = cgroup_limits().memory_bytes; bytes > limit) {
    fail<ResourceError>("cannot allocate {} on the host, where this process's cgroup allows {}",
                        bytes_text(bytes), bytes_text(limit));
  }
  constexpr std::size_t vector = 64;
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const std::size_t alignment = bytes >= huge_page ? huge_page : vector;
  const std::size_t padded = round_up(bytes + vector, alignment);
  void* const memory = std::aligned_alloc(alignment, padded);
  if (memory == nullptr) fail<ResourceError>("cannot allocate {} on the host", bytes_text(bytes));
#ifdef MADV_HUGEPAGE
  // Streaming through small pages stalls the prefetcher every 4 KiB.
  if (alignment == huge_page) madvise(memory, padded, MADV_HUGEPAGE);
#endif
  return {memory, std::free};
}

Scratch& thread_scratch(ScratchUse use) {
  struct Owner {
    ~Owner() { delete std::exchange(thread_set, nullptr); }
  };
  if (thread_set == nullptr) {
    thread_set = new ScratchSet;
    thread_local const Owner owner;
  }
  return (*thread_set)[static_cast<std::size_t>(use)];
}

ScratchLoan::ScratchLoan(ScratchSet& set) : own_(std::exchange(thread_set, &set)) {}

ScratchLoan::~ScratchLoan() { thread_set = own_; }

}  // namespace flatnet::host
