// Records a plan's steps into a kernel, where each slot is [unit][inner]. `inner` is 1 for a single row, and
// is the tile's lanes for a tile that has a row in each lane.
#pragma once

#include "host/jit/slot_views.hpp"
#include "host/jit/tile_code.hpp"

namespace flatnet::host::jit {

constexpr std::size_t argument_at(std::size_t offset) { return offset / sizeof(Argument); }

class StepWriter {
 public:
  /// Slot s starts `offsets[s] * inner` elements into the scratch.
  StepWriter(Kernel& kernel, std::span<const std::size_t> offsets, std::size_t inner);

  [[nodiscard]] SlotViews& views() { return views_; }

  /// Records a map, a copy or a delay.
  void write(const Step& step);
  /// Records a map or a copy between the given places, without any views.
  void write(const Step& step, const StepAddresses& places);
  /// Returns the addresses of a step that is about to be recorded. Those of its first operand are left out
  /// unless it is to be read in `one_piece`. `finish` must follow the step.
  StepAddresses prepare(const Step& step, bool one_piece = true);
  void finish(const Step& step);
  /// Returns the parts of a dense layer's product that are the same in both layouts.
  [[nodiscard]] Product dense(const Step& step, const StepAddresses& places) const;
  [[nodiscard]] StepAddresses no_slots() const { return {.weights = weights_, .scalars = scalars_}; }

  /// Records the loop over a sequence that these steps form. `body` records one iteration.
  void loop(std::span<const Step> steps, const std::function<void()>& body);

 private:
  void write_piece(const Step& step, const ir::Piece& piece);
  void write_delay(const Step& step, const ir::Delay& delay);
  /// Returns the address of a run within a sequence's slot, at the present step of the loop.
  [[nodiscard]] Address at_this_time(SlotUse sequence, ir::Runs run) const;

  Kernel& kernel_;
  std::size_t inner_;
  Address scratch_;
  Address weights_;
  Address scalars_;
  Address past_;
  SlotViews views_;
  /// For each width of a step of a sequence, the scratch's address plus the loop's time in such steps.
  std::map<std::size_t, Address> moving_scratch_;
};

}  // namespace flatnet::host::jit
