// A trainer's weights and moments as they once were, which a divergence goes back to. An epoch may change few
// entries of a large embedding, and a copy of them all would take far more time and memory than the epoch. So
// on the host, each block of lookup weights is saved only just before its first change.
#pragma once

#include <cstdint>
#include <vector>

#include "train/device_arrays.hpp"

namespace flatnet {

class StateCopy {
 public:
  /// `state` has three rows, which are padded to whole blocks.
  StateCopy(DeviceArrays& arrays, const Matrix& state);

  /// Returns the whole copy. It is only for a population, whose state is never saved by blocks.
  [[nodiscard]] const Matrix& values() const { return values_; }
  /// Makes the copy stand for the state as it is now.
  void refresh();
  /// Gives the copy up until the next `refresh`, so that no change need be noted.
  void forget() { is_saving_ = false; }
  /// Must precede a step that changes the dense weights and the marked blocks of the lookup weights.
  void note_step(const Matrix& marks);
  /// Must precede a change that may reach any weight.
  void note_all();
  /// Sets the state back to the copy.
  void restore() const;

 private:
  void save(std::size_t block);
  void save_all(Range weights);
  /// Copies a block between the state and its place in `values_`.
  void move_block(std::size_t place, bool to_state) const;

  Matrix state_;
  std::vector<Range> dense_;  ///< The trainable weights that are not lookup weights.
  Buffer memory_;
  /// Either the whole state, or the saved blocks one after another. Memory is taken only as they are written.
  Matrix values_;
  std::vector<std::uint32_t> saved_;  ///< Which blocks those are.
  std::vector<bool> is_saved_;        ///< For each block. It is empty if the state is copied as a whole.
  bool is_saving_ = false;
};

}  // namespace flatnet
