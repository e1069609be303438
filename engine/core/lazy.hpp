#pragma once

#include <atomic>
#include <memory>

namespace flatnet {

/// An object that is made when it is first needed. It takes no lock, which a forked child could find taken.
/// Threads that come together may each make one, and all then use the first.
template <class T>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete object_.load(); }

  /// `make` gives a `std::unique_ptr<T>`.
  template <class Make>
  const T& get(const Make& make) const {
    T* known = object_.load(std::memory_order_acquire);
    if (known != nullptr) return *known;
    std::unique_ptr<T> made = make();
    return object_.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
  }

 private:
  mutable std::atomic<T*> object_ = nullptr;
};

}  // namespace flatnet
