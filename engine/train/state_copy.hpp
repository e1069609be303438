// A copy of a trainer's weights and moments, which a divergence goes back to. A short epoch changes few
// entries of a large embedding, and copying them all would take far longer than the epoch. So on the host,
// only the blocks that have changed are copied.
#pragma once

#include <cstdint>
#include <vector>

#include "train/device_arrays.hpp"

namespace flatnet {

class StateCopy {
 public:
  /// The state has three rows of `columns` values.
  StateCopy(DeviceArrays& arrays, std::size_t columns);

  [[nodiscard]] const Matrix& values() const { return values_; }
  /// Notes a step that is about to change the dense weights and the marked blocks of the lookup weights.
  void note_step(const Matrix& marks);
  /// Notes a change that may reach any weight.
  void note_all() { all_changed_ = true; }
  /// Makes the copy equal to the state.
  void refresh(const Matrix& state);

 private:
  void copy_changed_blocks(const Matrix& state);

  Matrix values_;
  std::vector<Range> dense_;  ///< The trainable weights that are not lookup weights.
  /// Laid out as the host's `LookupMarks`. It is empty if every refresh copies everything.
  std::vector<std::uint8_t> changed_;
  bool all_changed_ = true;
};

}  // namespace flatnet
