#pragma once

#include <xbyak/xbyak.h>

#include <deque>
#include <vector>

#include "host/jit/kernel.hpp"

namespace flatnet::host::jit {

/// A kernel's frame, pointers and loops in x86-64's general registers. The table of arguments stays in rdi.
/// The innermost loops get their registers first, and a pointer without one passes through rax.
class X86Pointers {
 public:
  X86Pointers(Xbyak::CodeGenerator& code, const Kernel& kernel);

  void enter();
  /// The frame starts with `vector_bytes` at rsp, aligned for any vector.
  void leave(std::size_t vector_bytes);
  /// After `leave`, gives the offset at which to call the kernel. For a frame larger than a page, it first
  /// writes a second entry that probes the stack.
  std::size_t finish_entry();
  void begin_loop(std::size_t index);
  void end_loop(std::size_t index);

  /// It is valid until the next call.
  Xbyak::RegExp resolve(Address address);
  /// Other code has written to rax.
  void forget_rax() { in_rax_ = none; }

 private:
  [[nodiscard]] bool has_register(std::size_t place) const;
  /// Calls `use` with the place's register, or with its room in the frame.
  template <class Use>
  void with_place(std::size_t place, const Use& use);
  void fetch(const Xbyak::Reg64& to, std::size_t pointer);
  [[nodiscard]] std::int32_t bytes(std::ptrdiff_t elements) const;

  struct OpenLoop {
    Xbyak::Label top;
    Xbyak::Label past;
  };

  Xbyak::CodeGenerator& code_;
  const Kernel& kernel_;
  std::vector<std::size_t> places_;    ///< Of each pointer: a register's number, or past those a room's.
  std::vector<std::size_t> counters_;  ///< The same for each loop.
  std::size_t place_count_ = 0;
  std::size_t in_rax_ = none;
  std::size_t entry_ = 0;
  std::size_t frame_size_at_ = 0;
  std::size_t frame_size_ = 0;
  Xbyak::Label prologue_;
  std::deque<OpenLoop> open_;
};

}  // namespace flatnet::host::jit
