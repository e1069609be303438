#include "host/jit/x86_assembler.hpp"

#include <deque>

#include "host/jit/registers.hpp"
#include "host/jit/x86_pointers.hpp"

namespace flatnet::host::jit {
namespace {

using namespace Xbyak::util;  // NOLINT(google-build-using-namespace): the registers' names.
using math::Code;
using Xbyak::Operand;
using Xbyak::Xmm;

/// Writes the packed-double or the packed-single form of an instruction, as the kernel's type demands.
#define TYPED(name, ...) (is_f64_ ? code_.name##pd(__VA_ARGS__) : code_.name##ps(__VA_ARGS__))

/// The frame's first vectors pass the operands of a call to the C library. The rest hold spilled values.
constexpr std::size_t frame_vector = 64;
constexpr std::size_t call_vectors = 3;

/// Generated code calls this with the operands of `Code::library_beyond`: x, the results and the limit.
template <class T>
void apply_library_function(T* vectors, std::size_t lanes, expr::Op function) {
  constexpr std::size_t apart = frame_vector / sizeof(T);
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    if (std::abs(vectors[lane]) > vectors[2 * apart + lane])
      vectors[apart + lane] = static_cast<T>(expr::evaluate(function, vectors[lane]));
  }
}

/// Assembles one kernel. AVX-512 compares into k1, and keeps the mask of a partial vector in k2.
class KernelAssembler final : Registers::Mover {
 public:
  KernelAssembler(X86Code& code, const Kernel& kernel)
      : code_(code),
        kernel_(kernel),
        target_(kernel.target()),
        is_f64_(target_.type == DType::f64),
        avx512_(target_.vector_bytes() == 64),
        registers_(kernel, *this),
        pointers_(code, kernel) {}

  /// Returns the offset of the kernel's entry point.
  std::size_t run() {
    pointers_.enter();
    for (Id id = 0; id < kernel_.instructions().size(); ++id) {
      if (!registers_.is_needed(id)) continue;
      registers_.begin(id);
      assemble(id);
      registers_.end();
    }
    pointers_.leave((call_vectors + registers_.slots()) * frame_vector);
    for (SlowPath& slow_path : slow_paths_) write(slow_path);
    return pointers_.finish_entry();
  }

 private:
  /// The call into the C library for one `Code::library_beyond`. It is rare, so its code follows the
  /// kernel's.
  struct SlowPath {
    std::array<Xmm, call_vectors> operands;
    std::uint64_t function;
    Xbyak::Label start{};
    Xbyak::Label back{};
  };

  Xmm in_register(Id value) { return code_.vector(registers_.hold(value)); }
  Xmm temporary() { return code_.vector(registers_.temporary()); }
  Xmm result() { return code_.vector(registers_.result()); }
  [[nodiscard]] bool is_in_register(Id value) const {
    return registers_.register_of(value) != Registers::no_register;
  }
  [[nodiscard]] bool is_broadcast(Id value) const {
    const Effect* const effect = kernel_.effect(value);
    return registers_.home(value) == Home::source && effect != nullptr &&
           effect->kind == Effect::Kind::broadcast;
  }

  template <class Lane>
  Xbyak::Address constant_of(const Lane& lane_at) {
    std::string bytes;
    for (std::size_t lane = 0; lane < target_.lanes; ++lane) {
      const auto value = lane_at(lane);
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    return code_.constant(bytes);
  }

  /// Returns a constant whose first `count` lanes have all bits set. Without `count`, each lane has all bits
  /// but the sign's.
  Xbyak::Address mask_of(std::size_t count = none) {
    const auto bits = [&]<class Bits>(Bits all) {
      return constant_of([&](std::size_t lane) -> Bits {
        return count == none ? all >> 1 : lane < count ? all : 0;
      });
    };
    return is_f64_ ? bits(~std::uint64_t{0}) : bits(~std::uint32_t{0});
  }

  Xbyak::Address home_of(Id value) {
    if (registers_.home(value) == Home::spilled)
      return ptr[rsp + (call_vectors + registers_.slot(value)) * frame_vector];
    const Effect* const effect = kernel_.effect(value);
    if (effect != nullptr && effect->kind != Effect::Kind::lane_numbers)
      return ptr[pointers_.resolve(effect->address)];
    return with_real(target_.type, [&]<class T>(T) {
      return constant_of([&](std::size_t lane) {
        return effect != nullptr ? static_cast<T>(lane)
                                 : static_cast<T>(kernel_.instructions()[value].value());
      });
    });
  }

  void fetch(int to, Id value) override {
    const Xmm place = code_.vector(to);
    if (is_in_register(value)) return code_.vmovaps(place, in_register(value));
    if (!is_broadcast(value)) return code_.vmovups(place, home_of(value));
    is_f64_ ? code_.vbroadcastsd(static_cast<const Xbyak::Ymm&>(place), home_of(value))
            : code_.vbroadcastss(place, home_of(value));
  }

  void spill(int from, std::size_t slot) override {
    code_.vmovups(ptr[rsp + (call_vectors + slot) * frame_vector], code_.vector(from));
  }

  /// Whether to use the value as a memory operand, which x86 allows for an instruction's last one. That saves
  /// a register, and pays unless the value is soon needed again.
  [[nodiscard]] bool stays_in_memory(Id value) const {
    return !is_in_register(value) && registers_.next_use_distance(value) > 16 &&
           (avx512_ || !is_broadcast(value));
  }

  void hold_unless_in_memory(Id value) {
    if (!stays_in_memory(value)) registers_.hold(value);
  }

  /// Calls `use` with the value's register or memory operand. `hold_unless_in_memory` must come first.
  template <class Use>
  void with_last(Id value, const Use& use) {
    if (is_in_register(value)) return use(code_.vector(registers_.register_of(value)));
    if (is_broadcast(value)) return use(ptr_b[pointers_.resolve(kernel_.effect(value)->address)]);
    use(home_of(value));
  }

  /// Returns the result's register, with a copy of this value in it.
  Xmm result_from(Id value) {
    if (registers_.is_last_use(value)) return code_.vector(registers_.result(registers_.hold(value)));
    if (!stays_in_memory(value) && registers_.next_use_distance(value) != none) registers_.hold(value);
    const int place = registers_.temporary();
    fetch(place, value);
    return code_.vector(registers_.result(place));
  }

  template <class Write>
  void binary(Id a, Id b, bool commutes, const Write& write) {
    if (commutes && stays_in_memory(a)) std::swap(a, b);
    const Xmm first = in_register(a);
    hold_unless_in_memory(b);
    const Xmm to = result();
    with_last(b, [&](const Operand& second) { write(to, first, second); });
  }

  /// Adds a * b to the register that `sum()` returns. `sum` is called once the factors have their registers.
  template <class Sum>
  void add_product(Id a, Id b, const Sum& sum) {
    if (stays_in_memory(a)) std::swap(a, b);
    const Xmm first = in_register(a);
    hold_unless_in_memory(b);
    const Xmm to = sum();
    with_last(b, [&](const Operand& second) { TYPED(vfmadd231, to, first, second); });
  }

  // A fused multiply-add overwrites one of its operands. Choosing one that is not read again saves a copy.
  void mul_add(Id a, Id b, Id c) {
    if (!registers_.is_last_use(a)) std::swap(a, b);
    if (!registers_.is_last_use(a) || registers_.is_last_use(c))
      return add_product(a, b, [&] { return result_from(c); });
    const Xmm to = in_register(a);
    const bool factor_last = stays_in_memory(b);
    const Xmm other = in_register(factor_last ? c : b);
    hold_unless_in_memory(factor_last ? b : c);
    registers_.result(to.getIdx());
    with_last(factor_last ? b : c, [&](const Operand& last) {
      factor_last ? TYPED(vfmadd132, to, other, last) : TYPED(vfmadd213, to, other, last);
    });
  }

  void choose(const math::Instruction& instruction) {
    const auto [a, b, yes, no] = instruction.operands;
    // Less, less or equal, and equal are false for NaN. Not equal is true.
    constexpr std::array<std::uint8_t, 4> predicates{0x11, 0x12, 0x00, 0x04};
    const std::uint8_t predicate = predicates.at(instruction.detail);
    const math::Instruction& otherwise = kernel_.instructions()[no];
    const bool or_zero = otherwise.code == Code::constant && otherwise.detail == 0;
    const Xmm first = in_register(a);
    hold_unless_in_memory(b);
    const Xmm chosen = in_register(yes);
    const Xmm rest = or_zero ? chosen : in_register(no);
    const Xmm mask = avx512_ ? first : temporary();
    with_last(b, [&](const Operand& second) {
      avx512_ ? TYPED(vcmp, k1, first, second, predicate) : TYPED(vcmp, mask, first, second, predicate);
    });
    const Xmm to = avx512_ ? result() : code_.vector(registers_.result(mask.getIdx()));
    if (avx512_) return or_zero ? TYPED(vmova, to | k1 | T_z, chosen) : TYPED(vblendm, to | k1, rest, chosen);
    or_zero ? TYPED(vand, to, mask, chosen) : TYPED(vblendv, to, rest, chosen, mask);
  }

  void library_beyond(const math::Instruction& instruction) {
    const Xmm x = in_register(instruction.operands[0]);
    const Xmm limit = in_register(instruction.operands[2]);
    const Xmm size = temporary();
    SlowPath& slow_path = slow_paths_.emplace_back(
        SlowPath{{x, result_from(instruction.operands[1]), limit}, instruction.detail});
    TYPED(vand, size, x, mask_of());
    constexpr std::uint8_t greater = 0x1e;
    avx512_ ? TYPED(vcmp, k1, size, limit, greater) : TYPED(vcmp, size, size, limit, greater);
    avx512_ ? code_.kortestw(k1, k1) : TYPED(vtest, size, size);
    code_.jnz(slow_path.start, X86Code::T_NEAR);
    code_.L(slow_path.back);
    pointers_.forget_rax();
    masked_lanes_ = 0;
  }

  void write(SlowPath& slow_path) {
    code_.L(slow_path.start);
    for (std::size_t k = 0; k < call_vectors; ++k)
      code_.vmovups(ptr[rsp + k * frame_vector], slow_path.operands.at(k));
    code_.mov(eax, slow_path.function);
    code_.call_library();
    code_.vmovups(slow_path.operands[1], ptr[rsp + frame_vector]);
    code_.jmp(slow_path.back, X86Code::T_NEAR);
  }

  void mask_lanes(std::size_t count) {
    if (std::exchange(masked_lanes_, count) == count) return;
    code_.mov(eax, (1U << count) - 1);
    code_.kmovw(k2, eax);
    pointers_.forget_rax();
  }

  /// So many values fill a shorter register. They then need no mask, which would make a load wait until an
  /// earlier store had reached the cache.
  [[nodiscard]] bool is_short_vector(std::size_t count) const {
    return count * size_of(target_.type) == 16 || count * size_of(target_.type) == 32;
  }
  [[nodiscard]] Xmm shortened(const Xmm& vector, std::size_t count) const {
    return count * size_of(target_.type) == 16 ? Xmm(vector.getIdx())
                                               : Xmm(vector.getIdx(), Operand::YMM, 256);
  }

  void load_part(Address from, std::size_t count) {
    const Xmm to = result();
    if (is_short_vector(count)) return code_.vmovups(shortened(to, count), ptr[pointers_.resolve(from)]);
    avx512_ ? mask_lanes(count) : code_.vmovups(to, mask_of(count));
    const Xbyak::Address source = ptr[pointers_.resolve(from)];
    avx512_ ? TYPED(vmovu, to | k2 | T_z, source) : TYPED(vmaskmov, to, to, source);
  }

  void store(Id value, Address to, std::size_t count) {
    registers_.make_deferred_loads();
    const Xmm from = in_register(value);
    if (count == target_.lanes) return code_.vmovups(ptr[pointers_.resolve(to)], from);
    if (is_short_vector(count)) return code_.vmovups(ptr[pointers_.resolve(to)], shortened(from, count));
    if (avx512_ && count > 1) {
      mask_lanes(count);
      return TYPED(vmovu, ptr[pointers_.resolve(to)] | k2, from);
    }
    // AVX2's masked store is very slow on AMD's processors, so this one goes in pieces.
    Xmm rest(from.getIdx());
    for (std::size_t bytes = count * size_of(target_.type), piece = 16; bytes > 0; piece /= 2) {
      if (bytes < piece) continue;
      const Xbyak::Address place = ptr[pointers_.resolve(to)];
      piece == 16  ? code_.vmovups(place, rest)
      : piece == 8 ? code_.vmovsd(place, rest)
                   : code_.vmovss(place, rest);
      to = to + piece / size_of(target_.type);
      bytes -= piece;
      if (bytes == 0) break;
      const Xmm next(registers_.temporary());
      piece == 16 ? code_.vextractf128(next, Xbyak::Ymm(from.getIdx()), 1) : code_.vmovhlps(next, rest, rest);
      rest = next;
    }
  }

  void take_parts(Id a, Id b, std::size_t span, bool odd) {
    binary(a, b, false, [&](const Xmm& to, const Xmm& x, const Operand& y) {
      const std::uint8_t order = odd ? 0xdd : 0x88;
      if (span * size_of(target_.type) <= 16)
        return is_f64_ ? code_.vshufpd(to, x, y, odd ? 0xff : 0) : code_.vshufps(to, x, y, order);
      const auto& whole = static_cast<const Xbyak::Ymm&>(x);
      const auto& parts = static_cast<const Xbyak::Ymm&>(to);
      if (!avx512_) return code_.vperm2f128(parts, whole, y, odd ? 0x31 : 0x20);
      is_f64_ ? code_.vshuff64x2(parts, whole, y, order) : code_.vshuff32x4(parts, whole, y, order);
    });
  }

  void assemble_effect(const Effect& effect, const std::array<Id, 4>& operands) {
    const Id a = operands[0];
    switch (effect.kind) {
      case Effect::Kind::load:
        return effect.count < target_.lanes ? load_part(effect.address, effect.count) : registers_.defer();
      case Effect::Kind::broadcast:
      case Effect::Kind::lane_numbers: return registers_.defer();
      case Effect::Kind::store: return store(a, effect.address, effect.count);
      case Effect::Kind::even_parts: return take_parts(a, operands[1], effect.count, false);
      case Effect::Kind::odd_parts: return take_parts(a, operands[1], effect.count, true);
      case Effect::Kind::variable: result_from(a); return;
      case Effect::Kind::assign: return fetch(registers_.change(a), operands[1]);
      case Effect::Kind::add_product:
        return add_product(operands[1], operands[2], [&] { return code_.vector(registers_.change(a)); });
      case Effect::Kind::begin_loop:
        masked_lanes_ = 0;
        registers_.enter_loop();
        return pointers_.begin_loop(effect.count);
      case Effect::Kind::end_loop:
        masked_lanes_ = 0;
        registers_.leave_loop();
        return pointers_.end_loop(effect.count);
    }
  }

  void assemble(Id id) {
    const math::Instruction& instruction = kernel_.instructions()[id];
    const auto [a, b, c, d] = instruction.operands;
    const auto count = static_cast<std::uint8_t>(instruction.detail);
    const auto unary = [&](const auto& write) {
      const Xmm from = in_register(instruction.operands[0]);
      write(result(), from);
    };
#define BINARY(call) [&](const Xmm& to, const Xmm& x, const Operand& y) { call; }
#define UNARY(call) [&](const Xmm& to, const Xmm& x) { call; }
    switch (instruction.code) {
      case Code::constant: return registers_.defer();
      case Code::foreign: return assemble_effect(*kernel_.effect(id), instruction.operands);
      case Code::add: return binary(a, b, true, BINARY(TYPED(vadd, to, x, y)));
      case Code::subtract: return binary(a, b, false, BINARY(TYPED(vsub, to, x, y)));
      case Code::multiply: return binary(a, b, true, BINARY(TYPED(vmul, to, x, y)));
      case Code::divide: return binary(a, b, false, BINARY(TYPED(vdiv, to, x, y)));
      // vmin and vmax return their last operand where either is NaN.
      case Code::at_most: return binary(b, a, false, BINARY(TYPED(vmin, to, x, y)));
      case Code::at_least: return binary(b, a, false, BINARY(TYPED(vmax, to, x, y)));
      case Code::bit_and: return binary(a, b, true, BINARY(TYPED(vand, to, x, y)));
      case Code::bit_or: return binary(a, b, true, BINARY(TYPED(vor, to, x, y)));
      case Code::bit_xor: return binary(a, b, true, BINARY(TYPED(vxor, to, x, y)));
      case Code::add_bits:
        return binary(a, b, true, BINARY(is_f64_ ? code_.vpaddq(to, x, y) : code_.vpaddd(to, x, y)));
      case Code::subtract_bits:
        return binary(a, b, false, BINARY(is_f64_ ? code_.vpsubq(to, x, y) : code_.vpsubd(to, x, y)));
      case Code::shift_left:
        return unary(UNARY(is_f64_ ? code_.vpsllq(to, x, count) : code_.vpslld(to, x, count)));
      case Code::shift_right:
        return unary(UNARY(is_f64_ ? code_.vpsrlq(to, x, count) : code_.vpsrld(to, x, count)));
      case Code::square_root: return unary(UNARY(TYPED(vsqrt, to, x)));
      case Code::magnitude: return unary(UNARY(TYPED(vand, to, x, mask_of())));
      case Code::round_down:
        return unary(UNARY(avx512_ ? TYPED(vrndscale, to, x, 9) : TYPED(vround, to, x, 9)));
      case Code::mul_add: return mul_add(a, b, c);
      case Code::choose: return choose(instruction);
      case Code::library_beyond: return library_beyond(instruction);
    }
#undef BINARY
#undef UNARY
  }

  X86Code& code_;
  const Kernel& kernel_;
  Target target_;
  bool is_f64_;
  bool avx512_;
  Registers registers_;
  X86Pointers pointers_;
  std::deque<SlowPath> slow_paths_;
  std::size_t masked_lanes_ = 0;
};

#undef TYPED

}  // namespace

X86Code::X86Code(const Target& target)
    : CodeGenerator(std::size_t{1} << 14, Xbyak::AutoGrow), target_(target) {
  const bool avx512 = target.vector_bytes() == 64;
  for (int number = 0; std::cmp_less(number, target.registers()); ++number)
    vectors_.emplace_back(number, avx512 ? Operand::ZMM : Operand::YMM, avx512 ? 512 : 256);
}

Xbyak::Address X86Code::constant(const std::string& bytes) {
  const auto [place, added] = pool_offsets_.try_emplace(bytes, static_cast<int>(pool_.size()));
  if (added) pool_ += bytes;
  return ptr[rip + pool_start_ + place->second];
}

void X86Code::call_library() {
  calls_library_ = true;
  call(library_call_);
}

void X86Code::write_library_call() {
  const std::array saved{rcx, rdx, rsi, rdi, r8, r9, r10, r11};
  const std::size_t vectors = target_.registers() * frame_vector;
  // With the return address, this keeps the stack aligned. It is less than a page, so it needs no probe.
  const std::size_t size = vectors + 8 * saved.size() + 8;
  L(library_call_);
  sub(rsp, size);
  for (std::size_t k = 0; k < saved.size(); ++k) mov(ptr[rsp + vectors + 8 * k], saved.at(k));
  for (std::size_t k = 0; k < target_.registers(); ++k)
    vmovups(ptr[rsp + k * frame_vector], vector(static_cast<int>(k)));
  lea(rdi, ptr[rsp + size + 8]);
  mov(esi, target_.lanes);
  mov(edx, eax);
  with_real(target_.type,
            [&]<class T>(T) { mov(rax, reinterpret_cast<std::uint64_t>(&apply_library_function<T>)); });
  vzeroupper();
  call(rax);
  for (std::size_t k = 0; k < target_.registers(); ++k)
    vmovups(vector(static_cast<int>(k)), ptr[rsp + k * frame_vector]);
  for (std::size_t k = 0; k < saved.size(); ++k) mov(saved.at(k), ptr[rsp + vectors + 8 * k]);
  add(rsp, size);
  ret();
}

std::size_t X86Code::assemble(const Kernel& kernel) {
  nop(round_up(getSize(), 64) - getSize());
  return KernelAssembler(*this, kernel).run();
}

void X86Code::finish() {
  if (calls_library_) write_library_call();
  nop(round_up(getSize(), 64) - getSize());
  L(pool_start_);
  db(reinterpret_cast<const std::uint8_t*>(pool_.data()), pool_.size());
  readyRE();
}

}  // namespace flatnet::host::jit
