// Allocates the vector registers in one pass, while a kernel's instructions are assembled in order. When no
// register is free, it evicts the value whose next use is furthest away (Belady's rule).
#pragma once

#include <cstdint>
#include <vector>

#include "host/jit/kernel.hpp"

namespace flatnet::host::jit {

/// Where a value can be read when it has no register.
enum class Home : std::uint8_t {
  nowhere,
  source,   ///< The value is a constant, or a load that has not been made yet.
  spilled,  ///< The value is in a slot of the stack frame.
};

/// The assembler brackets each instruction with `begin` and `end`, and asks for its registers in between.
class Registers {
 public:
  static constexpr int no_register = -1;

  /// The assembler implements this, to move values into and out of registers.
  class Mover {
   public:
    virtual ~Mover() = default;
    virtual void fetch(int to, Id value) = 0;
    virtual void spill(int from, std::size_t slot) = 0;
  };

  Registers(const Kernel& kernel, Mover& mover);

  /// Whether the instruction must be assembled: it has a side effect, or a needed one reads its result.
  [[nodiscard]] bool is_needed(Id id) const { return values_[id].needed; }
  [[nodiscard]] int register_of(Id value) const { return values_[value].reg; }
  [[nodiscard]] Home home(Id value) const { return values_[value].home; }
  [[nodiscard]] std::size_t slot(Id value) const { return values_[value].slot; }
  [[nodiscard]] std::size_t slots() const { return slots_; }
  /// Returns how many instructions later the value is next read, or `none` if it is not read again.
  [[nodiscard]] std::size_t next_use_distance(Id value) const;
  /// Whether the value is in a register that the current instruction may overwrite.
  [[nodiscard]] bool is_last_use(Id value) const;

  void begin(Id instruction) { current_ = instruction; }
  void end();

  // Each of these returns a register that is not evicted before the instruction's end.

  /// Brings the value into a register.
  int hold(Id value);
  /// Like `hold`, for a variable that is about to be written. Its copy in memory becomes stale.
  int change(Id variable);
  int temporary();
  /// Puts the instruction's result in the given register.
  int result(int reg);
  /// Puts the result in the register of an operand that is not read again, or else in a free one.
  int result();

  /// Leaves the current load or constant in memory until an instruction needs it.
  void defer();
  /// Must precede a store, which may overwrite what a deferred load is still to read.
  void make_deferred_loads();
  /// Pins the values that the loop reads, since every iteration must find them in the same registers.
  void enter_loop();
  void leave_loop();

 private:
  struct Value {
    bool needed = false;
    bool pinned = false;
    int reg = no_register;
    Home home = Home::nowhere;
    std::size_t slot = 0;
    /// The value's remaining readers are `uses_[next_use]` up to `uses_end`.
    std::uint32_t next_use = 0;
    std::uint32_t uses_end = 0;
  };

  void find_needed();
  void find_uses();
  void release_if_done(Id value);
  /// Frees a value's register, and spills the value unless it is in memory already.
  void evict(Id value);
  /// Returns the number of instructions in the loop that begins at the current one.
  [[nodiscard]] std::size_t loop_length() const;

  const Kernel& kernel_;
  Mover& mover_;
  std::vector<Value> values_;
  std::vector<Id> uses_;
  std::vector<std::size_t> owners_;  ///< The value in each register, or `none`.
  std::uint32_t reserved_ = 0;       ///< A bit for each register that the current instruction uses.
  std::vector<Id> live_;             ///< The unpinned values that may still be read, and some dead ones.
  std::vector<Id> deferred_;
  std::vector<std::vector<Id>> pinned_;  ///< For each open loop, the values that it has pinned.
  std::vector<std::size_t> free_slots_;
  std::size_t slots_ = 0;
  Id current_ = 0;
};

}  // namespace flatnet::host::jit
