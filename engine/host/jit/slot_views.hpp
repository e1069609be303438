// Leaves a kernel's copies unmade for as long as it can. A slice, a concatenation or one step of a sequence
// is then only a note of where its units lie, and the step that reads it goes there. A copy is made after all
// if its source is about to be overwritten, if its reader needs it in one piece, or if it outlives the
// kernel.
#pragma once

#include <map>

#include "host/jit/products.hpp"

namespace flatnet::host::jit {

class SlotViews {
 public:
  /// Stands in for a slot where the source is the caller's row of inputs.
  static constexpr std::size_t callers_inputs = none - 1;

  /// Slot s is [unit][inner], and starts at `slots[s]`.
  SlotViews(Kernel& kernel, Addresses slots, std::size_t inner)
      : kernel_(kernel), slots_(std::move(slots)), inner_(inner) {}

  /// Returns where the units of a slot's value lie at present.
  [[nodiscard]] std::vector<Segment> segments(SlotUse use) const;
  /// Returns the address of the value in one piece.
  Address whole(SlotUse use);
  [[nodiscard]] Address own_place(SlotUse use) const { return slots_[use.slot]; }

  /// Must precede any change to a slot, and precede looking up what that change reads.
  void before_writing(std::size_t slot);
  /// Notes that the units of `to` from `first` on are a copy of some units of `from`.
  void note_copy(SlotUse from, Range units, SlotUse to, std::size_t first);
  /// The same for units that lie in one segment. That is part of the slot `source`, or of no slot.
  void note_copy(Segment from, std::size_t source, SlotUse to, std::size_t first);
  /// Writes a value to any place at once.
  void copy(SlotUse from, Segment to);
  /// Forgets the value of a slot that nothing will read.
  void drop(std::size_t slot) { views_.erase(slot); }
  /// These two make the copies that are still unmade, into one slot or into all.
  void make_copies(std::size_t slot);
  void make_all_copies();

 private:
  /// Says where some units of a slot really are.
  struct View {
    Segment segment;
    std::size_t source;
  };
  using Views = std::map<std::size_t, View>;  ///< By their first unit.

  /// Returns views that cover the value. Those of the units that the slot really holds have it as their
  /// source.
  [[nodiscard]] Views cover(SlotUse use) const;
  void write(Segment from, Segment to);

  Kernel& kernel_;
  Addresses slots_;
  std::size_t inner_;
  std::map<std::size_t, Views> views_;  ///< By slot.
};

/// Records a copy of `runs` runs of `length` elements.
void write_copy(Kernel& kernel, Cursor from, Cursor to, std::size_t runs, std::size_t length);
/// Records the transpose of a matrix of `rows` by `columns`. The cursors step from row to row.
void write_transpose(Kernel& kernel, Cursor from, Cursor to, std::size_t rows, std::size_t columns);

}  // namespace flatnet::host::jit
