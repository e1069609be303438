#pragma once

#include <cstdint>
#include <vector>

#include "host/jit/kernel.hpp"

namespace flatnet::host::jit {

/// Where a value can be read when it has no register.
enum class Home : std::uint8_t {
  nowhere,
  source,  ///< It is a constant, or a load that has not been made yet.
  spilled,
};

/// Hands out the vector registers while a kernel's instructions are assembled in order. When they run out, it
/// takes the one whose value is needed last.
class Registers {
 public:
  static constexpr int no_register = -1;

  /// The moves that it needs of the assembler.
  class Mover {
   public:
    virtual ~Mover() = default;
    virtual void fetch(int to, Id value) = 0;
    virtual void spill(int from, std::size_t slot) = 0;
  };

  Registers(const Kernel& kernel, Mover& mover);

  /// Whether anything depends on the instruction.
  [[nodiscard]] bool is_needed(Id id) const { return values_[id].needed; }
  [[nodiscard]] int register_of(Id value) const { return values_[value].place; }
  [[nodiscard]] Home home(Id value) const { return values_[value].home; }
  [[nodiscard]] std::size_t slot(Id value) const { return values_[value].slot; }
  [[nodiscard]] std::size_t slots() const { return slots_; }
  /// The instructions until the value is read again after this one.
  [[nodiscard]] std::size_t wait_for(Id value) const;
  /// Whether the instruction at hand may write over the value's register.
  [[nodiscard]] bool is_spent(Id value) const;

  void begin(Id instruction) { now_ = instruction; }
  void end();

  // The registers that these give last until the instruction's end.
  int hold(Id value);
  /// As `hold`, and any copy in memory no longer counts.
  int change(Id variable);
  int temporary();
  /// For the result: this register, or that of an operand that is spent, or else a free one.
  int result(int place);
  int result();

  /// The result stays at its source until it is needed.
  void defer();
  /// Makes the loads that were deferred, since a store may change their source.
  void settle();
  /// Each turn of a loop must find the values from before it in the same registers.
  void enter_loop();
  void leave_loop();

 private:
  struct Value {
    bool needed = false;
    bool pinned = false;
    int place = no_register;
    Home home = Home::nowhere;
    std::size_t slot = 0;
    std::uint32_t next_use = 0;  ///< A place in `uses_`, as is the next.
    std::uint32_t uses_end = 0;
  };

  void find_needed();
  void find_uses();
  void release_if_done(Id value);
  /// Frees a value's register, and spills the value unless it is in memory already.
  void evict(Id value);
  /// The instructions up to the end of the loop that begins now.
  [[nodiscard]] std::size_t loop_length() const;

  const Kernel& kernel_;
  Mover& mover_;
  std::vector<Value> values_;
  std::vector<Id> uses_;
  std::vector<std::size_t> owners_;
  std::uint32_t held_ = 0;  ///< A bit for each register.
  std::vector<Id> living_;  ///< Among them, all that are still to be read.
  std::vector<Id> deferred_;
  std::vector<std::vector<Id>> pinned_;
  std::vector<std::size_t> free_slots_;
  std::size_t slots_ = 0;
  Id now_ = 0;
};

}  // namespace flatnet::host::jit
