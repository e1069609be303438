#pragma once

#include <cstdint>
#include <vector>

#include "train/device_arrays.hpp"

namespace flatnet {

/// A copy of a trainer's weights and moments, which a divergence goes back to. A short epoch changes few
/// entries of a large table, and copying them all would take far longer than the epoch. So on the host it
/// keeps track of the blocks that have changed, and copies only those.
class StateCopy {
 public:
  /// Of a state with three rows of so many values.
  StateCopy(DeviceArrays& arrays, std::size_t columns);

  [[nodiscard]] const Matrix& values() const { return values_; }
  /// For a step that is about to change the dense weights and the marked blocks of the tables.
  void note_step(const Matrix& marks);
  /// For any other change of the state.
  void note_all() { all_changed_ = true; }
  /// Makes the copy equal to the state.
  void refresh(const Matrix& state);

 private:
  void copy_changed_blocks(const Matrix& state);

  Matrix values_;
  std::vector<Range> dense_;  ///< The trainable weights outside the tables.
  /// Laid out as the host's `LookupMarks`. It is empty if every refresh copies everything.
  std::vector<std::uint8_t> changed_;
  bool all_changed_ = true;
};

}  // namespace flatnet
