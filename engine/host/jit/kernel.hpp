#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "core/basics.hpp"
#include "math/trace.hpp"

/// Machine code that the host generates for a plan. With every size and formula known, a step needs no
/// dispatch, and keeps its values in registers.
namespace flatnet::host::jit {

using math::Id;

/// So many elements past one of a kernel's pointers.
struct Address {
  std::size_t pointer = none;
  std::ptrdiff_t offset = 0;
  bool padded = false;  ///< Whole vectors may be read and written here, past the last value.

  Address operator+(std::size_t elements) const {
    return {pointer, offset + static_cast<std::ptrdiff_t>(elements), padded};
  }
  Address operator-(std::size_t elements) const {
    return {pointer, offset - static_cast<std::ptrdiff_t>(elements), padded};
  }
};

using Addresses = std::vector<Address>;

/// An address that moves on by `step` for each turn of a loop, or for each thing that is cut into chunks.
struct Walk {
  Address start;
  std::size_t step = 0;
};

using Walks = std::vector<Walk>;

/// An entry of the table that a kernel is called with, or an address that never changes, or a loop's cursor.
struct Pointer {
  std::size_t entry = none;
  const void* fixed = nullptr;
  Walk walk{};
};

struct Loop {
  std::size_t turns = 0;
  std::size_t entry = none;  ///< If there is one, the table has the turns here, and they may be 0.
  std::vector<std::size_t> cursors{};
};

/// What a foreign instruction of a kernel's trace does.
struct Effect {
  enum class Kind : std::uint8_t {
    load,  ///< Of `count` values. The other lanes are 0.
    broadcast,
    store,
    lane_numbers,
    even_parts,  ///< These two are the results of `deinterleave`. Their `count` is its span.
    odd_parts,
    variable,
    assign,
    add_product,
    begin_loop,  ///< Its `count` says which.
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
  std::size_t panel = 0;  ///< Of packed weights.

  [[nodiscard]] std::size_t vector_bytes() const { return lanes * size_of(type); }
  [[nodiscard]] std::size_t registers() const { return vector_bytes() == 64 ? 32 : 16; }
};

/// Records a function of loops, memory accesses and vector arithmetic, for any instruction set. A value from
/// before a loop that the loop reads holds a register all the while, so only variables should be read so.
class Kernel {
 public:
  using Body = std::function<void(const Addresses& at)>;
  using Chunk = std::function<void(const Addresses& at, std::size_t count)>;

  explicit Kernel(const Target& target) : target_(target), trace_(target.type) {}

  Address argument(std::size_t entry) { return add_pointer({.entry = entry}); }
  Address fixed(const void* address) { return add_pointer({.fixed = address}); }

  /// These two touch a vector, or `count` values if that is less.
  Id load(Address from, std::size_t count = none);
  void store(Id value, Address to, std::size_t count = none);
  Id broadcast(Address from) { return add({Effect::Kind::broadcast, from}); }
  /// One round of a transposition or of a sum across lanes, which take the spans 2, 4 and so on up to the
  /// lanes. It gives the even parts of a and b, and their odd ones. Up to 16 bytes, the parts are the lanes
  /// within each 16 bytes. Beyond, they are those blocks. These shuffles are the fastest that x86 has.
  std::pair<Id, Id> deinterleave(Id a, Id b, std::size_t span) {
    return {add({Effect::Kind::even_parts, {}, span}, {a, b}),
            add({Effect::Kind::odd_parts, {}, span}, {a, b})};
  }
  /// `value` in the first `count` lanes, and `rest` in the others.
  Id first_lanes(Id value, std::size_t count, double rest);

  Id variable(Id start) { return add({Effect::Kind::variable}, {start}); }
  void assign(Id variable, Id value);
  void add_product(Id variable, Id a, Id b) { add({Effect::Kind::add_product}, {variable, a, b}); }

  void repeat(std::size_t turns, const Walks& walks, const Body& body) { loop({turns}, walks, body); }
  void repeat_as_told(std::size_t entry, const Walks& walks, const Body& body) {
    loop({0, entry}, walks, body);
  }
  /// Loops over the whole chunks of `total`, and then takes the rest.
  void cut(std::size_t total, std::size_t chunk, const Walks& walks, const Chunk& body);

  math::Traced traced(Id id) { return {trace_, id}; }
  math::Traced traced(std::span<const Id> ids) { return {trace_, ids}; }
  math::Trace& trace() { return trace_; }

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const std::vector<math::Instruction>& instructions() const { return trace_.instructions(); }
  [[nodiscard]] const Effect* effect(Id id) const {
    const math::Instruction& instruction = instructions()[id];
    return instruction.code == math::Code::foreign ? &effects_[instruction.detail] : nullptr;
  }
  [[nodiscard]] const std::vector<Pointer>& pointers() const { return pointers_; }
  [[nodiscard]] const std::vector<Loop>& loops() const { return loops_; }

 private:
  Address add_pointer(const Pointer& pointer);
  Id add(const Effect& effect, std::initializer_list<Id> operands = {});
  void loop(Loop loop, const Walks& walks, const Body& body);

  Target target_;
  math::Trace trace_;
  std::vector<Effect> effects_;
  std::vector<Pointer> pointers_;
  std::vector<Loop> loops_;
};

}  // namespace flatnet::host::jit
