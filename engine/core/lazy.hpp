// An object that is made when it is first needed, without a lock.
#pragma once

#include <atomic>
#include <memory>

namespace flatnet {

/// With a lock, a forked child could wait for ever on a thread that it does not have. So threads that arrive
/// together may each make an object, and all of them then use the one that was stored first.
template <class T>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete object_.load(); }

  /// Returns the object. If there is none yet, it calls `make`, which returns a `std::unique_ptr<T>`.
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
