#pragma once

#include <xbyak/xbyak.h>

#include <map>
#include <string>

#include "host/jit/kernel.hpp"

namespace flatnet::host::jit {

/// Turns kernels into AVX2 or AVX-512, one after another, and ends with what they all share.
class X86Code : public Xbyak::CodeGenerator {
 public:
  explicit X86Code(const Target& target);

  /// Gives the offset of its entry.
  std::size_t assemble(const Kernel& kernel);
  void finish();

  [[nodiscard]] const Xbyak::Xmm& vector(int number) const { return vectors_[number]; }
  /// A constant vector with these bytes.
  Xbyak::Address constant(const std::string& bytes);
  /// Calls the C library for some lanes, and keeps every register but rax and the masks. It takes the
  /// function in eax, and at rsp three vectors that are 64 bytes apart: the operands of
  /// `Code::library_beyond`.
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
