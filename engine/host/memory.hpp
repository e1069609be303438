#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace flatnet::host {

/// Aligned for any vector, with a vector's room past the end that kernels may read.
std::shared_ptr<void> allocate_aligned(std::size_t bytes);

/// Aligned memory that grows to the largest size asked of it. Growing loses its contents.
class Scratch {
 public:
  template <class T>
  T* get(std::size_t count) {
    if (!memory_ || count * sizeof(T) > bytes_) {
      memory_ = allocate_aligned(count * sizeof(T));
      bytes_ = count * sizeof(T);
    }
    return static_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
  std::size_t bytes_ = 0;
};

/// Kernels that call one another use different ones.
enum class ScratchUse : std::uint8_t { registers, staging, panels };

/// The calling thread's own scratch.
Scratch& thread_scratch(ScratchUse use);

using ScratchSet = std::array<Scratch, 3>;

/// While it lives, `thread_scratch` on this thread takes from the given set.
class ScratchLoan {
 public:
  explicit ScratchLoan(ScratchSet& set);
  ScratchLoan(const ScratchLoan&) = delete;
  ScratchLoan& operator=(const ScratchLoan&) = delete;
  ~ScratchLoan();

 private:
  ScratchSet* own_;
};

}  // namespace flatnet::host
