// A prefetch for memory that is about to be written.
#pragma once

namespace flatnet::host {

/// Also takes the cache line away from other cores, for which a store would otherwise wait.
inline void prefetch_for_writing(const void* address) {
#if defined(__x86_64__)
  // `__builtin_prefetch` gives a plain prefetch, unless the whole file is built for a newer processor.
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace flatnet::host
