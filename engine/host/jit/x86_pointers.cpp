#include "host/jit/x86_pointers.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace flatnet::host::jit {
namespace {

using namespace Xbyak::util;  // NOLINT(google-build-using-namespace): the registers' names.

/// The registers from `first_saved` on are callee-saved.
constexpr std::array general{rcx, rdx, rsi, r8, r9, r10, r11, rbx, r12, r13, r14, r15};
constexpr std::size_t first_saved = 7;

/// Returns a location's slot in the frame. For a callee-saved register, the slot keeps the caller's value.
Xbyak::Address frame_slot(std::size_t location) { return qword[rbp - 8 * (location + 1 - first_saved)]; }

/// Writes `endbr64`, on which an indirect call must land where the processor tracks branches (Intel CET).
/// Elsewhere it does nothing. Older versions of Xbyak have no name for it.
void mark_call_target(Xbyak::CodeGenerator& code) {
  for (const int byte : {0xf3, 0x0f, 0x1e, 0xfa}) code.db(byte);
}

}  // namespace

X86Pointers::X86Pointers(Xbyak::CodeGenerator& code, const Kernel& kernel)
    : code_(code),
      kernel_(kernel),
      locations_(kernel.pointers().size(), none),
      counters_(kernel.loops().size()) {
  // For each open loop, the number of locations that the loops inside it take.
  std::vector<std::size_t> taken{0};
  for (Id id = 0; id < kernel.instructions().size(); ++id) {
    const Effect* const effect = kernel.effect(id);
    if (effect != nullptr && effect->kind == Effect::Kind::begin_loop) taken.push_back(0);
    if (effect == nullptr || effect->kind != Effect::Kind::end_loop) continue;
    std::size_t next = taken.back();
    taken.pop_back();
    for (const std::size_t induction : kernel.loops()[effect->count].inductions)
      locations_[induction] = next++;
    counters_[effect->count] = next++;
    taken.back() = std::max(taken.back(), next);
  }
  location_count_ = taken[0];
  for (std::size_t pointer = 0; pointer < locations_.size() && has_register(location_count_); ++pointer) {
    if (locations_[pointer] == none) locations_[pointer] = location_count_++;
  }
}

bool X86Pointers::has_register(std::size_t location) const { return location < general.size(); }

template <class Use>
void X86Pointers::with_location(std::size_t location, const Use& use) {
  if (has_register(location)) return use(general.at(location));
  use(frame_slot(location));
}

std::int32_t X86Pointers::bytes(std::ptrdiff_t elements) const {
  const std::ptrdiff_t count = elements * static_cast<std::ptrdiff_t>(size_of(kernel_.target().type));
  if (!std::in_range<std::int32_t>(count)) fail("an offset of {} bytes is too far for generated code", count);
  return static_cast<std::int32_t>(count);
}

void X86Pointers::fetch(const Xbyak::Reg64& to, std::size_t pointer) {
  const Pointer& own = kernel_.pointers()[pointer];
  if (own.argument != none) return code_.mov(to, qword[rdi + 8 * own.argument]);
  if (own.fixed != nullptr) return code_.mov(to, reinterpret_cast<std::uint64_t>(own.fixed));
  code_.mov(to, frame_slot(locations_[pointer]));
}

Xbyak::RegExp X86Pointers::resolve(Address address) {
  const std::size_t location = locations_[address.pointer];
  if (!has_register(location) && std::exchange(in_rax_, address.pointer) != address.pointer)
    fetch(rax, address.pointer);
  return (has_register(location) ? general.at(location) : rax) +
         static_cast<std::size_t>(bytes(address.offset));
}

void X86Pointers::enter() {
  entry_ = code_.getSize();
  mark_call_target(code_);
  code_.L(prologue_);
  code_.push(rbp);
  code_.mov(rbp, rsp);
  // `leave` fills in the frame's size. This placeholder is large so as to get a four-byte immediate.
  code_.sub(rsp, 0x10000);
  frame_size_at_ = code_.getSize() - 4;
  code_.and_(rsp, -64);
  for (std::size_t location = first_saved; location < location_count_ && has_register(location); ++location)
    code_.mov(frame_slot(location), general.at(location));
  for (std::size_t pointer = 0; pointer < locations_.size(); ++pointer) {
    const bool is_induction = kernel_.pointers()[pointer].cursor.step != 0;
    if (!is_induction && has_register(locations_[pointer])) fetch(general.at(locations_[pointer]), pointer);
  }
}

void X86Pointers::leave(std::size_t vector_bytes) {
  frame_size_ = vector_bytes + 8 * location_count_;
  code_.rewrite(frame_size_at_, frame_size_, 4);
  for (std::size_t location = first_saved; location < location_count_ && has_register(location); ++location)
    code_.mov(general.at(location), frame_slot(location));
  code_.vzeroupper();
  code_.leave();
  code_.ret();
}

// A thread's stack may end in a single guard page. A frame that stepped over it would overwrite whatever lies
// below, so each page is touched in turn.
std::size_t X86Pointers::finish_entry() {
  constexpr std::size_t page = 4096;
  // Besides the frame, there are rbp, the alignment, and the return address of a call from the kernel.
  const std::size_t pages = (frame_size_ + 8 + 64 + 8) / page;
  if (pages == 0) return entry_;
  const std::size_t probing_entry = code_.getSize();
  mark_call_target(code_);
  for (std::size_t probed = 0; probed < pages; ++probed) {
    code_.sub(rsp, page);
    code_.test(qword[rsp], rsp);
  }
  code_.add(rsp, static_cast<std::uint32_t>(pages * page));
  code_.jmp(prologue_, Xbyak::CodeGenerator::T_NEAR);
  return probing_entry;
}

void X86Pointers::begin_loop(std::size_t index) {
  const Loop& loop = kernel_.loops()[index];
  for (const std::size_t induction : loop.inductions) {
    const std::size_t location = locations_[induction];
    code_.lea(has_register(location) ? general.at(location) : rax,
              ptr[resolve(kernel_.pointers()[induction].cursor.start)]);
    if (!has_register(location)) code_.mov(frame_slot(location), rax);
    forget_rax();
  }
  OpenLoop& labels = open_.emplace_back();
  if (loop.argument != none) {
    code_.mov(rax, qword[rdi + 8 * loop.argument]);
    code_.test(rax, rax);
    code_.jz(labels.past, Xbyak::CodeGenerator::T_NEAR);
  }
  with_location(counters_[index], [&](const Xbyak::Operand& counter) {
    loop.argument != none ? code_.mov(counter, rax) : code_.mov(counter, loop.iterations);
  });
  code_.L(labels.top);
  forget_rax();
}

void X86Pointers::end_loop(std::size_t index) {
  for (const std::size_t induction : kernel_.loops()[index].inductions) {
    const std::int32_t step = bytes(static_cast<std::ptrdiff_t>(kernel_.pointers()[induction].cursor.step));
    with_location(locations_[induction], [&](const Xbyak::Operand& location) { code_.add(location, step); });
  }
  with_location(counters_[index], [&](const Xbyak::Operand& counter) { code_.sub(counter, 1); });
  code_.jnz(open_.back().top, Xbyak::CodeGenerator::T_NEAR);
  code_.L(open_.back().past);
  open_.pop_back();
  forget_rax();
}

}  // namespace flatnet::host::jit
