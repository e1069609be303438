#pragma once

#include <memory>
#include <optional>

#include "host/jit/kernel.hpp"

namespace flatnet::host::jit {

/// An entry of the table that a kernel is called with.
union Argument {
  const void* pointer;
  std::size_t turns;
};

/// Nothing below AVX2 and off x86-64, where the portable kernels do all the work.
std::optional<Target> host_target(DType type);

/// Some kernels as machine code. Its memory is never writable and executable at once.
class Module {
 public:
  explicit Module(const Target& target);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// Gives the kernel's place in the module.
  std::size_t add(const Kernel& kernel);
  /// Code beyond this would no longer stay in the caches, so the caller should add no more.
  [[nodiscard]] bool is_full() const;
  /// Ends the adding. It gives false if the process may not make memory executable, as under SELinux or
  /// systemd's MemoryDenyWriteExecute, and no kernel may then be called.
  [[nodiscard]] bool seal();

  // UBSan looks for a function's type just before its entry, where generated code may have no memory at all.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  void call(std::size_t place, const Argument* arguments) const {
    reinterpret_cast<void (*)(const Argument*)>(start_ + place)(arguments);
  }
  [[nodiscard]] const Target& target() const { return target_; }

 private:
  struct Code;

  Target target_;
  std::unique_ptr<Code> code_;
  std::byte* start_ = nullptr;
};

}  // namespace flatnet::host::jit
