// Records vector arithmetic as a list of instructions, which OpenCL prints and the host assembles. Arithmetic
// on a `Traced` computes nothing: it appends instructions to a `Trace`.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <memory_resource>
#include <span>
#include <vector>

#include "expr/graph.hpp"
#include "flatnet/types.hpp"

namespace flatnet::math {

/// What an instruction does. Its operands are called a, b, c and d here.
enum class Code : std::uint8_t {
  constant,  ///< Its detail has the bits of a double.
  foreign,   ///< Defined by the back end, such as an argument or a load. So is its detail.
  add,
  subtract,
  multiply,
  divide,
  mul_add,
  square_root,
  round_down,
  magnitude,
  at_most,   ///< b < a ? b : a
  at_least,  ///< b > a ? b : a
  bit_and,
  bit_or,
  bit_xor,
  add_bits,
  subtract_bits,
  shift_left,  ///< The detail of a shift is its number of bits.
  shift_right,
  choose,  ///< a compared with b ? c : d. The detail is the `Comparison`.
  /// |a| > c ? f(a) : b, where f is the C library's function for the `expr::Op` in the detail.
  library_beyond,
};

enum class Comparison : std::uint8_t { less, less_equal, equal, not_equal };

/// An instruction's index in its trace, which also names its result.
using Id = std::uint32_t;

struct Instruction {
  Code code = Code::constant;
  std::uint8_t arity = 0;
  std::array<Id, 4> operands{};
  std::uint64_t detail = 0;

  [[nodiscard]] std::span<const Id> reads() const { return std::span(operands).first(arity); }
  [[nodiscard]] double value() const { return std::bit_cast<double>(detail); }
  auto operator<=>(const Instruction&) const = default;
};

class Trace {
 public:
  explicit Trace(DType type) : type_(type) {}

  /// Appends the instruction and returns its index. If an equal one is there already, and is not foreign, it
  /// returns that one's index instead.
  Id add(Instruction instruction);
  Id constant(double value) { return add({.detail = std::bit_cast<std::uint64_t>(value)}); }
  /// Keeps later instructions from reusing earlier results, as is needed once a variable has changed.
  void forget() { known_.clear(); }

  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] const std::vector<Instruction>& instructions() const { return instructions_; }

 private:
  [[nodiscard]] bool is_constant(Id id, double value) const;

  DType type_;
  std::vector<Instruction> instructions_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::map<Instruction, Id> known_{&memory_};
};

/// A constant, or up to eight vectors in a trace. An operation is recorded for each of the vectors before the
/// next operation begins, so that a processor has independent work while it waits for a result.
class Traced {
 public:
  struct Condition;
  static constexpr std::size_t most_vectors = 8;

  Traced(double number = 0) : number_(number) {}
  Traced(Trace& trace, std::span<const Id> ids) : trace_(&trace) {
    for (const Id id : ids) ids_.at(size_++) = id;
  }
  Traced(Trace& trace, Id id) : trace_(&trace), ids_{id}, size_(1) {}

  /// Records an operation. At least one operand must be in a trace. A constant, or a single vector, is
  /// repeated to match the other operands.
  static Traced apply(Code code, std::initializer_list<const Traced*> operands, std::uint64_t detail = 0);
  /// Returns the vector of this index. A constant is added to `trace` first.
  Id id(Trace& trace, std::size_t index = 0) const;
  [[nodiscard]] std::size_t size() const { return size_; }

  friend bool is_f64(const Traced& x) { return x.trace_->type() == DType::f64; }

 private:
  Trace* trace_ = nullptr;
  std::array<Id, most_vectors> ids_{};
  std::size_t size_ = 0;
  double number_ = 0;
};

struct Traced::Condition {
  Comparison comparison;
  Traced a;
  Traced b;
};

using In = const Traced&;

inline Traced operator+(In a, In b) { return Traced::apply(Code::add, {&a, &b}); }
inline Traced operator-(In a, In b) { return Traced::apply(Code::subtract, {&a, &b}); }
inline Traced operator*(In a, In b) { return Traced::apply(Code::multiply, {&a, &b}); }
inline Traced operator/(In a, In b) { return Traced::apply(Code::divide, {&a, &b}); }
inline Traced mul_add(In a, In b, In c) { return Traced::apply(Code::mul_add, {&a, &b, &c}); }
inline Traced square_root(In x) { return Traced::apply(Code::square_root, {&x}); }
inline Traced round_down(In x) { return Traced::apply(Code::round_down, {&x}); }
inline Traced magnitude(In x) { return Traced::apply(Code::magnitude, {&x}); }
inline Traced at_most(In x, In limit) { return Traced::apply(Code::at_most, {&x, &limit}); }
inline Traced at_least(In x, In limit) { return Traced::apply(Code::at_least, {&x, &limit}); }
inline Traced bit_and(In a, In b) { return Traced::apply(Code::bit_and, {&a, &b}); }
inline Traced bit_or(In a, In b) { return Traced::apply(Code::bit_or, {&a, &b}); }
inline Traced bit_xor(In a, In b) { return Traced::apply(Code::bit_xor, {&a, &b}); }
inline Traced add_bits(In a, In b) { return Traced::apply(Code::add_bits, {&a, &b}); }
inline Traced subtract_bits(In a, In b) { return Traced::apply(Code::subtract_bits, {&a, &b}); }
inline Traced shift_left(In x, int bits) { return Traced::apply(Code::shift_left, {&x}, bits); }
inline Traced shift_right(In x, int bits) { return Traced::apply(Code::shift_right, {&x}, bits); }
inline Traced operator-(In x) { return bit_xor(x, -0.0); }
inline Traced::Condition operator<(In a, In b) { return {Comparison::less, a, b}; }
inline Traced::Condition operator<=(In a, In b) { return {Comparison::less_equal, a, b}; }
inline Traced::Condition operator==(In a, In b) { return {Comparison::equal, a, b}; }
inline Traced::Condition operator!=(In a, In b) { return {Comparison::not_equal, a, b}; }

inline Traced choose(const Traced::Condition& test, In yes, In no) {
  return Traced::apply(Code::choose, {&test.a, &test.b, &yes, &no},
                       static_cast<std::uint64_t>(test.comparison));
}

inline Traced library_beyond(In limit, expr::Op function, In x, In otherwise) {
  return Traced::apply(Code::library_beyond, {&x, &otherwise, &limit}, static_cast<std::uint64_t>(function));
}

/// Whether `functions-inl.hpp` has this operation, or all of a program's.
constexpr bool is_traceable(expr::Op op) { return op != expr::Op::power && op != expr::Op::fmod; }
bool is_traceable(const expr::Program& program);

Traced trace_operation(expr::Op op, In a, In b = {}, In c = {});
/// Records a whole program, and returns its outputs.
std::vector<Traced> trace_program(Trace& trace, const expr::Program& program, std::span<const Traced> inputs,
                                  std::span<const Traced> scalars = {});

}  // namespace flatnet::math
