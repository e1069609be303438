#include "core/per_thread.hpp"

#include <atomic>

namespace flatnet {
namespace {

/// One thread number, in a list that only grows. The list has no lock, so it is safe across a fork.
struct ThreadSlot {
  mutable std::atomic<bool> taken = false;
  Lazy<ThreadSlot> next;
};

thread_local std::size_t own_thread_number = 0;

[[gnu::noinline]] std::size_t take_thread_number() {
  // Threads may outlive the static objects, so the list is never freed.
  static const auto* const first = new ThreadSlot;
  const ThreadSlot* slot = first;
  for (own_thread_number = 1; slot->taken.exchange(true); ++own_thread_number)
    slot = &slot->next.get([] { return std::make_unique<ThreadSlot>(); });
  struct Release {
    const ThreadSlot* slot;
    ~Release() {
      own_thread_number = 0;
      slot->taken = false;
    }
  };
  // A thread that asks again while it ends keeps its second number for good.
  thread_local const Release release{slot};
  return own_thread_number;
}

}  // namespace

std::size_t thread_number() {
  const std::size_t known = own_thread_number;
  return known != 0 ? known : take_thread_number();
}

}  // namespace flatnet
