// Aligned blocks, huge pages and the size of memory on Linux.
#include "core/platform/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "core/basics.hpp"

namespace flatnet::platform {
namespace {

void advise_whole_pages(std::span<std::byte> bytes, int advice) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::span<std::byte> aligned = bytes.subspan(round_up(address, page) - address);
  madvise(aligned.data(), aligned.size() / page * page, advice);
}

}  // namespace

std::shared_ptr<void> allocate(std::size_t bytes, std::size_t alignment) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  if (bytes >= huge_page + alignment) alignment = huge_page;
  const std::size_t padded = round_up(bytes, alignment);
  void* const memory = std::aligned_alloc(alignment, padded);
  if (memory == nullptr) return nullptr;
  // Streaming through small pages stalls the prefetcher every 4 KiB.
  if (alignment == huge_page) madvise(memory, padded, MADV_HUGEPAGE);
  return {memory, std::free};
}

void prefer_huge_pages(std::span<std::byte> bytes) { advise_whole_pages(bytes, MADV_HUGEPAGE); }

void clear_lazily(std::span<std::byte> bytes) {
  // A large block starts at a page. The system refuses to drop pages that the process has locked.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t whole = bytes.size() / page * page;
  const bool is_dropped = madvise(bytes.data(), whole, MADV_DONTNEED) == 0;
  std::ranges::fill(bytes.subspan(is_dropped ? whole : 0), std::byte{0});
}

void discard_pages(std::span<std::byte> bytes) { advise_whole_pages(bytes, MADV_DONTNEED); }

std::size_t physical_memory() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

}  // namespace flatnet::platform
