#include "core/per_thread.hpp"

#include <atomic>

namespace flatnet {
namespace {

/// The numbers are a list that only grows. It has no lock, which a forked child could find taken.
struct ThreadSeat {
  mutable std::atomic<bool> taken = false;
  Lazy<ThreadSeat> next;
};

thread_local std::size_t own_thread_number = 0;

[[gnu::noinline]] std::size_t take_thread_number() {
  // Threads may outlive the static objects, so the list is never freed.
  static const auto* const first = new ThreadSeat;
  const ThreadSeat* seat = first;
  for (own_thread_number = 1; seat->taken.exchange(true); ++own_thread_number)
    seat = &seat->next.get([] { return std::make_unique<ThreadSeat>(); });
  struct Release {
    const ThreadSeat* seat;
    ~Release() {
      own_thread_number = 0;
      seat->taken = false;
    }
  };
  // A thread that asks again while it ends keeps its second number for good.
  thread_local const Release release{seat};
  return own_thread_number;
}

}  // namespace

std::size_t thread_number() {
  const std::size_t known = own_thread_number;
  return known != 0 ? known : take_thread_number();
}

}  // namespace flatnet
