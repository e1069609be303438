#include "host/jit/x86_pointers.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace flatnet::host::jit {
namespace {

using namespace Xbyak::util;  // NOLINT(google-build-using-namespace): the registers' names.

/// Those from `first_saved` on belong to the caller.
constexpr std::array general{rcx, rdx, rsi, r8, r9, r10, r11, rbx, r12, r13, r14, r15};
constexpr std::size_t first_saved = 7;

/// Below rbp, a place keeps the caller's register, or else its own value.
Xbyak::Address room_of(std::size_t place) { return qword[rbp - 8 * (place + 1 - first_saved)]; }

/// Writes `endbr64`, on which an indirect call must land where the processor tracks branches (Intel CET).
/// Elsewhere it does nothing. Older versions of Xbyak have no name for it.
void mark_call_target(Xbyak::CodeGenerator& code) {
  for (const int byte : {0xf3, 0x0f, 0x1e, 0xfa}) code.db(byte);
}

}  // namespace

X86Pointers::X86Pointers(Xbyak::CodeGenerator& code, const Kernel& kernel)
    : code_(code),
      kernel_(kernel),
      places_(kernel.pointers().size(), none),
      counters_(kernel.loops().size()) {
  // For each open loop, the places that the loops inside it take.
  std::vector<std::size_t> taken{0};
  for (Id id = 0; id < kernel.instructions().size(); ++id) {
    const Effect* const effect = kernel.effect(id);
    if (effect != nullptr && effect->kind == Effect::Kind::begin_loop) taken.push_back(0);
    if (effect == nullptr || effect->kind != Effect::Kind::end_loop) continue;
    std::size_t next = taken.back();
    taken.pop_back();
    for (const std::size_t cursor : kernel.loops()[effect->count].cursors) places_[cursor] = next++;
    counters_[effect->count] = next++;
    taken.back() = std::max(taken.back(), next);
  }
  place_count_ = taken[0];
  for (std::size_t pointer = 0; pointer < places_.size() && has_register(place_count_); ++pointer) {
    if (places_[pointer] == none) places_[pointer] = place_count_++;
  }
}

bool X86Pointers::has_register(std::size_t place) const { return place < general.size(); }

template <class Use>
void X86Pointers::with_place(std::size_t place, const Use& use) {
  if (has_register(place)) return use(general.at(place));
  use(room_of(place));
}

std::int32_t X86Pointers::bytes(std::ptrdiff_t elements) const {
  const std::ptrdiff_t count = elements * static_cast<std::ptrdiff_t>(size_of(kernel_.target().type));
  if (!std::in_range<std::int32_t>(count)) fail("an offset of {} bytes is too far for generated code", count);
  return static_cast<std::int32_t>(count);
}

void X86Pointers::fetch(const Xbyak::Reg64& to, std::size_t pointer) {
  const Pointer& own = kernel_.pointers()[pointer];
  if (own.entry != none) return code_.mov(to, qword[rdi + 8 * own.entry]);
  if (own.fixed != nullptr) return code_.mov(to, reinterpret_cast<std::uint64_t>(own.fixed));
  code_.mov(to, room_of(places_[pointer]));
}

Xbyak::RegExp X86Pointers::resolve(Address address) {
  const std::size_t place = places_[address.pointer];
  if (!has_register(place) && std::exchange(in_rax_, address.pointer) != address.pointer)
    fetch(rax, address.pointer);
  return (has_register(place) ? general.at(place) : rax) + static_cast<std::size_t>(bytes(address.offset));
}

void X86Pointers::enter() {
  entry_ = code_.getSize();
  mark_call_target(code_);
  code_.L(prologue_);
  code_.push(rbp);
  code_.mov(rbp, rsp);
  // The size is filled in at the end. This one takes all four bytes.
  code_.sub(rsp, 0x10000);
  frame_size_at_ = code_.getSize() - 4;
  code_.and_(rsp, -64);
  for (std::size_t place = first_saved; place < place_count_ && has_register(place); ++place)
    code_.mov(room_of(place), general.at(place));
  for (std::size_t pointer = 0; pointer < places_.size(); ++pointer) {
    const bool is_cursor = kernel_.pointers()[pointer].walk.step != 0;
    if (!is_cursor && has_register(places_[pointer])) fetch(general.at(places_[pointer]), pointer);
  }
}

void X86Pointers::leave(std::size_t vector_bytes) {
  frame_size_ = vector_bytes + 8 * place_count_;
  code_.rewrite(frame_size_at_, frame_size_, 4);
  for (std::size_t place = first_saved; place < place_count_ && has_register(place); ++place)
    code_.mov(general.at(place), room_of(place));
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
  for (const std::size_t cursor : loop.cursors) {
    const std::size_t place = places_[cursor];
    code_.lea(has_register(place) ? general.at(place) : rax,
              ptr[resolve(kernel_.pointers()[cursor].walk.start)]);
    if (!has_register(place)) code_.mov(room_of(place), rax);
    forget_rax();
  }
  OpenLoop& labels = open_.emplace_back();
  if (loop.entry != none) {
    code_.mov(rax, qword[rdi + 8 * loop.entry]);
    code_.test(rax, rax);
    code_.jz(labels.past, Xbyak::CodeGenerator::T_NEAR);
  }
  with_place(counters_[index], [&](const Xbyak::Operand& counter) {
    loop.entry != none ? code_.mov(counter, rax) : code_.mov(counter, loop.turns);
  });
  code_.L(labels.top);
  forget_rax();
}

void X86Pointers::end_loop(std::size_t index) {
  for (const std::size_t cursor : kernel_.loops()[index].cursors) {
    const std::int32_t step = bytes(static_cast<std::ptrdiff_t>(kernel_.pointers()[cursor].walk.step));
    with_place(places_[cursor], [&](const Xbyak::Operand& place) { code_.add(place, step); });
  }
  with_place(counters_[index], [&](const Xbyak::Operand& counter) { code_.sub(counter, 1); });
  code_.jnz(open_.back().top, Xbyak::CodeGenerator::T_NEAR);
  code_.L(open_.back().past);
  open_.pop_back();
  forget_rax();
}

}  // namespace flatnet::host::jit
