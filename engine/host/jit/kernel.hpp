// The host's just-in-time compiler starts here. A plan fixes every size and formula, so code that is
// generated for it needs no dispatch and keeps its values in registers. A kernel is made in three stages:
//
// 1. Recording. The caller's C++ runs once, and each call on a `Kernel` appends an instruction to a list. A
// value is the `Id` of the instruction that computes it. A C++ loop is thus unrolled, while `repeat` and
// `for_chunks` record a real loop. Nothing here depends on the instruction set but the size of a vector.
// 2. Register allocation. `Registers` drops the instructions that nothing needs, and gives each value a
// vector register. `X86Pointers` gives the general registers to the pointers and loop counters.
// 3. Assembly. `Module::add` turns the list into machine code, and allocates the registers as it goes.
//
// This doubles 100 floats in place. With 8 lanes it becomes a loop of 12 iterations, and a tail of 4 floats.
//
//     Kernel kernel(target);
//     kernel.for_chunks(100, target.lanes, {{kernel.argument(0), 1}}, [&](const Addresses& at, size_t n) {
//       const math::Traced x = kernel.traced(kernel.load(at[0], n));
//       kernel.store((x + x).id(kernel.trace()), at[0], n);
//     });
//     Module module(target);
//     const std::size_t entry = module.add(kernel);
//     const Argument argument{floats};
//     if (module.seal()) module.call(entry, &argument);
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "core/basics.hpp"
#include "math/trace.hpp"

namespace flatnet::host::jit {

using math::Id;

/// One of a kernel's pointers plus a constant offset, in elements. The default is a null address.
struct Address {
  std::size_t pointer = none;
  std::ptrdiff_t offset = 0;
  bool padded = false;  ///< A partial vector may be read or written here as a whole one.

  Address operator+(std::size_t elements) const {
    return {pointer, offset + static_cast<std::ptrdiff_t>(elements), padded};
  }
  Address operator-(std::size_t elements) const {
    return {pointer, offset - static_cast<std::ptrdiff_t>(elements), padded};
  }
};

using Addresses = std::vector<Address>;

/// An address that advances by `step` elements for each index of a loop.
struct Cursor {
  Address start;
  std::size_t step = 0;
};

using Cursors = std::vector<Cursor>;

/// A base address in the generated code. Exactly one of the members says where it comes from.
struct Pointer {
  std::size_t argument = none;  ///< The index of one of the kernel's arguments.
  const void* fixed = nullptr;  ///< An address that is compiled in.
  Cursor cursor{};              ///< An induction variable, which a loop advances.
};

struct Loop {
  std::size_t iterations = 0;
  std::size_t argument = none;            ///< If set, this argument gives the iterations, which may be 0.
  std::vector<std::size_t> inductions{};  ///< The pointers that advance with each iteration.
};

/// An instruction other than arithmetic. It stands in the kernel's trace as `math::Code::foreign`.
struct Effect {
  enum class Kind : std::uint8_t {
    load,  ///< Reads `count` values, and sets the other lanes to 0.
    broadcast,
    store,
    lane_numbers,  ///< The vector 0, 1, 2 and so on.
    even_parts,    ///< These two are the results of `deinterleave`. Their `count` is its span.
    odd_parts,
    variable,
    assign,
    add_product,
    begin_loop,  ///< The `count` of these two is an index into `Kernel::loops`.
    end_loop,
  };
  Kind kind = Kind::load;
  Address address{};
  std::size_t count = 0;
};

/// The vectors of an instruction set.
struct Target {
  DType type = DType::f32;
  std::size_t lanes = 0;
  std::size_t panel = 0;  ///< The columns in a panel of packed weights.

  [[nodiscard]] std::size_t vector_bytes() const { return lanes * size_of(type); }
  [[nodiscard]] std::size_t registers() const { return vector_bytes() == 64 ? 32 : 16; }
};

/// Records one function. An earlier value that a loop reads occupies a register for the whole loop, so a
/// loop's body should read only variables from outside, and load anything else again.
class Kernel {
 public:
  using Body = std::function<void(const Addresses& at)>;
  using Chunk = std::function<void(const Addresses& at, std::size_t count)>;

  explicit Kernel(const Target& target) : target_(target), trace_(target.type) {}

  Address argument(std::size_t index) { return add_pointer({.argument = index}); }
  Address fixed(const void* address) { return add_pointer({.fixed = address}); }

  /// These two touch a vector, or `count` values if that is less.
  Id load(Address from, std::size_t count = none);
  void store(Id value, Address to, std::size_t count = none);
  Id broadcast(Address from) { return add({Effect::Kind::broadcast, from}); }
  /// Returns the even parts of a and b, and their odd parts. It is one round of a transpose or of a sum
  /// across lanes, whose rounds have a `span` of 2, 4 and so on up to the lanes. While `span` elements fit in
  /// 16 bytes, the parts are the lanes within each 16-byte block. After that they are whole blocks. These are
  /// the fastest shuffles that x86 has.
  std::pair<Id, Id> deinterleave(Id a, Id b, std::size_t span) {
    return {add({Effect::Kind::even_parts, {}, span}, {a, b}),
            add({Effect::Kind::odd_parts, {}, span}, {a, b})};
  }
  /// Returns a vector whose lane k reduces the lanes of `vector(k)`, for each k below `count`. It merges the
  /// vectors in pairs, which takes three instructions for each, and pairs their lanes as `merge_pairwise`
  /// does.
  Id reduce_lanes(std::size_t count, const std::function<Id(std::size_t)>& vector, expr::Op op);
  /// Returns the vector 0, 1, 2 and so on.
  Id lane_numbers() { return add({Effect::Kind::lane_numbers}); }
  /// Returns `value` in the first `count` lanes, and `rest` in the others.
  Id first_lanes(Id value, std::size_t count, double rest);

  /// Returns a value that `assign` and `add_product` (variable += a * b) may change, such as a loop's sum.
  Id variable(Id start) { return add({Effect::Kind::variable}, {start}); }
  void assign(Id variable, Id value);
  void add_product(Id variable, Id a, Id b) { add({Effect::Kind::add_product}, {variable, a, b}); }

  /// Records a loop. `body` is called once, with the address of each cursor in the current iteration.
  void repeat(std::size_t iterations, const Cursors& cursors, const Body& body) {
    loop({iterations}, cursors, body);
  }
  /// Like `repeat`, but the kernel's argument of this index gives the iterations at run time.
  void repeat_by_argument(std::size_t index, const Cursors& cursors, const Body& body) {
    loop({0, index}, cursors, body);
  }
  /// Records a loop over `total` indexes, `chunk` at a time, and then the remainder. `body` gets the
  /// addresses of the chunk's first index, and the chunk's size.
  void for_chunks(std::size_t total, std::size_t chunk, const Cursors& cursors, const Chunk& body);

  /// Wraps values so that arithmetic on them is recorded. `Traced::id` unwraps a result.
  math::Traced traced(Id id) { return {trace_, id}; }
  math::Traced traced(std::span<const Id> ids) { return {trace_, ids}; }
  math::Trace& trace() { return trace_; }

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const std::vector<math::Instruction>& instructions() const { return trace_.instructions(); }
  /// Returns null for an arithmetic instruction or a constant.
  [[nodiscard]] const Effect* effect(Id id) const {
    const math::Instruction& instruction = instructions()[id];
    return instruction.code == math::Code::foreign ? &effects_[instruction.detail] : nullptr;
  }
  [[nodiscard]] const std::vector<Pointer>& pointers() const { return pointers_; }
  [[nodiscard]] const std::vector<Loop>& loops() const { return loops_; }

 private:
  Address add_pointer(const Pointer& pointer);
  Id add(const Effect& effect, std::initializer_list<Id> operands = {});
  void loop(Loop loop, const Cursors& cursors, const Body& body);

  Target target_;
  math::Trace trace_;
  std::vector<Effect> effects_;
  std::vector<Pointer> pointers_;
  std::vector<Loop> loops_;
};

}  // namespace flatnet::host::jit
