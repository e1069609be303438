#pragma once

#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "core/lazy.hpp"

namespace flatnet {

/// A small number, from 1, that no other living thread has. It is free again when the thread ends.
std::size_t thread_number();

/// An object for each thread that asks for one, found without a lock. A new thread may inherit that of one
/// which has ended. They all end with this, where a `thread_local` would keep its object until the thread
/// ends.
template <class T>
class PerThread {
 public:
  /// Empty until the thread fills it.
  std::unique_ptr<T>& mine() const {
    const std::size_t number = thread_number();
    const std::size_t first = std::bit_floor(number);
    const Segment& segment = segments_[static_cast<std::size_t>(std::countr_zero(first))].get(
        [&] { return std::make_unique<Segment>(first); });
    return segment.objects[number - first];
  }

 private:
  struct Segment {
    explicit Segment(std::size_t size) : objects(size) {}
    mutable std::vector<std::unique_ptr<T>> objects;
  };

  /// Each is twice as long as the one before, so that none ever moves.
  std::array<Lazy<Segment>, 32> segments_;
};

}  // namespace flatnet
