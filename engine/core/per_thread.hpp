// An object for each thread, found without a lock.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "core/lazy.hpp"

namespace flatnet {

/// Returns a small number, from 1, that no other living thread has. The number is free again when the thread
/// ends.
std::size_t thread_number();

/// Unlike a `thread_local`, this destroys every thread's object when it is destroyed itself. A new thread may
/// inherit the object of a thread that has ended.
template <class T>
class PerThread {
 public:
  /// Returns the calling thread's pointer, which is null until the thread sets it.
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

  /// Each segment is twice as long as the one before. Growing adds a segment, so no pointer ever moves.
  std::array<Lazy<Segment>, 32> segments_;
};

}  // namespace flatnet
