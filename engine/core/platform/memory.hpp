// Memory as the system hands it out: aligned blocks, whole pages, and the machine's total.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace flatnet::platform {

/// Returns at least `bytes` bytes at a multiple of `alignment`, or null. A large block asks for huge pages.
std::shared_ptr<void> allocate(std::size_t bytes, std::size_t alignment);

/// Asks for huge pages within `bytes`, which must be longer than a page. They are much quicker to fill.
void prefer_huge_pages(std::span<std::byte> bytes);

/// Clears a large block that came from `allocate`. Its pages then take no memory until they are written.
void clear_lazily(std::span<std::byte> bytes);

/// Gives the whole pages within `bytes`, which must be longer than a page, back to the system. Their
/// addresses stay valid, but their contents are lost.
void discard_pages(std::span<std::byte> bytes);

/// Returns the size of the machine's memory in bytes. `process_limits` may allow less.
std::size_t physical_memory();

}  // namespace flatnet::platform
