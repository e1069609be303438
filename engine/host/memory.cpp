#include "host/memory.hpp"

#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"

namespace flatnet::host {

std::shared_ptr<void> allocate_aligned(std::size_t bytes) {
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
  using Set = std::array<Scratch, 3>;
  // A plain pointer outlives `owner`, so a static object's destructor can still compute on the main thread.
  thread_local Set* set = nullptr;
  struct Owner {
    ~Owner() { delete std::exchange(set, nullptr); }
  };
  if (set == nullptr) {
    set = new Set;
    thread_local const Owner owner;
  }
  return (*set)[static_cast<std::size_t>(use)];
}

}  // namespace flatnet::host
