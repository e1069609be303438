// Assembles recorded kernels as AVX2 or AVX-512 instructions, through Xbyak.
#pragma once

#include <xbyak/xbyak.h>

#include <map>
#include <string>

#include "host/jit/kernel.hpp"

namespace flatnet::host::jit {

/// The machine code of a module: its kernels one after another, and then what they share.
class X86Code : public Xbyak::CodeGenerator {
 public:
  explicit X86Code(const Target& target);

  /// Appends the kernel, and returns the offset of its entry point.
  std::size_t assemble(const Kernel& kernel);
  /// Appends the shared constants and the call into the C library, and makes the code executable.
  void finish();

  [[nodiscard]] const Xbyak::Xmm& vector(int number) const { return vectors_[number]; }
  /// Returns the address of a constant vector with these bytes.
  Xbyak::Address constant(const std::string& bytes);
  /// Writes a call that applies a C library function to some lanes, and preserves every register but rax and
  /// the masks. The call takes the function's `expr::Op` in eax. At rsp, 64 bytes apart, it takes the three
  /// operands of `Code::library_beyond`, and leaves its result in the second.
  void call_library();

 private:
  void write_library_call();

  Target target_;
  std::vector<Xbyak::Xmm> vectors_;
  std::string pool_;
  std::map<std::string, int> pool_offsets_;
  Xbyak::Label pool_start_;
  Xbyak::Label library_call_;
  bool calls_library_ = false;
};

}  // namespace flatnet::host::jit
