// The host's aligned memory, and the scratch that each thread's kernels work in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace flatnet::host {

/// Returns memory that is aligned for any vector. Kernels may read one vector past its end.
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

/// Selects one of a thread's scratch buffers. A kernel must not use the same one as a kernel that it calls.
enum class ScratchUse : std::uint8_t { registers, staging, panels };

/// Returns the calling thread's own scratch.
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
