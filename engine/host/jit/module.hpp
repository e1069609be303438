// A module assembles recorded kernels into executable memory, and calls them.
#pragma once

#include <memory>
#include <optional>

#include "host/jit/kernel.hpp"

namespace flatnet::host::jit {

/// A kernel is called with an array of these.
union Argument {
  const void* pointer;
  std::size_t iterations;
};

/// Returns nothing unless the processor has AVX2 or AVX-512. The portable kernels then do all the work.
std::optional<Target> host_target(DType type);

/// A module's memory is never writable and executable at once: add all the kernels, seal it, then call them.
class Module {
 public:
  explicit Module(const Target& target);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// Assembles the kernel, and returns its entry point as an offset for `call`.
  std::size_t add(const Kernel& kernel);
  /// Whether the caller should stop adding kernels, because more code would not stay in the caches.
  [[nodiscard]] bool is_full() const;
  /// Makes the code executable. Returns false if the process may not do that, as under SELinux or systemd's
  /// MemoryDenyWriteExecute. No kernel may then be called.
  [[nodiscard]] bool seal();

  // UBSan looks for a function's type just before its entry, where generated code may have no memory at all.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  void call(std::size_t entry, const Argument* arguments) const {
    reinterpret_cast<void (*)(const Argument*)>(start_ + entry)(arguments);
  }
  [[nodiscard]] const Target& target() const { return target_; }

 private:
  struct Code;

  Target target_;
  std::unique_ptr<Code> code_;
  std::byte* start_ = nullptr;
};

}  // namespace flatnet::host::jit
