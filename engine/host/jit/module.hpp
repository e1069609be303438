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

/// Nothing where no code is generated, and the portable kernels do all the work: below AVX2, off x86-64, and
/// in a process that may not make memory executable.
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
  /// Ends the adding, and allows calls.
  void seal();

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
