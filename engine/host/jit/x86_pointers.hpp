// Writes the scalar part of a kernel for x86-64: its prologue and epilogue, its pointers and its loops.
#pragma once

#include <xbyak/xbyak.h>

#include <deque>
#include <vector>

#include "host/jit/kernel.hpp"

namespace flatnet::host::jit {

/// The address of the arguments stays in rdi. The innermost loops get general registers first. A pointer
/// without a register is loaded into rax whenever it is needed.
class X86Pointers {
 public:
  X86Pointers(Xbyak::CodeGenerator& code, const Kernel& kernel);

  void enter();
  /// Writes the function's return, and fixes the frame's size. The frame has `vector_bytes` at rsp, aligned
  /// for any vector.
  void leave(std::size_t vector_bytes);
  /// Returns the offset at which to call the kernel, and must follow `leave`. For a frame larger than a page,
  /// it first writes a second entry point that probes the stack.
  std::size_t finish_entry();
  void begin_loop(std::size_t index);
  void end_loop(std::size_t index);

  /// Returns the address as a memory operand. That may use rax, so it is valid only until the next call.
  Xbyak::RegExp resolve(Address address);
  /// Must be called when other code has written to rax.
  void forget_rax() { in_rax_ = none; }

 private:
  [[nodiscard]] bool has_register(std::size_t location) const;
  /// Calls `use` with the location's register, or with its slot in the frame.
  template <class Use>
  void with_location(std::size_t location, const Use& use);
  void fetch(const Xbyak::Reg64& to, std::size_t pointer);
  [[nodiscard]] std::int32_t bytes(std::ptrdiff_t elements) const;

  struct OpenLoop {
    Xbyak::Label top;
    Xbyak::Label past;
  };

  Xbyak::CodeGenerator& code_;
  const Kernel& kernel_;
  /// The location of each pointer and of each loop's counter. A low number is a general register, and a
  /// higher one is a slot in the frame. A pointer with `none` is fetched from its source each time.
  std::vector<std::size_t> locations_;
  std::vector<std::size_t> counters_;
  std::size_t location_count_ = 0;
  std::size_t in_rax_ = none;
  std::size_t entry_ = 0;
  std::size_t frame_size_at_ = 0;
  std::size_t frame_size_ = 0;
  Xbyak::Label prologue_;
  std::deque<OpenLoop> open_;
};

}  // namespace flatnet::host::jit
