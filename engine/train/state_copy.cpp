#include "train/state_copy.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "host/lookup_marks.hpp"

namespace flatnet {

StateCopy::StateCopy(DeviceArrays& arrays, std::size_t columns)
    : values_(arrays.zeros(3, columns)), dense_(arrays.plan().dense_trainable()) {
  // For fewer lookup weights, copying them all is faster than tracking their changes.
  constexpr std::size_t fewest_tracked_weights = 65536;
  const Plan& plan = arrays.plan();
  if (arrays.backend().is_host() && plan.goal.members == 1 &&
      plan.weight_count() - plan.dense_weight_count() >= fewest_tracked_weights)
    changed_.resize(LookupSums::mark_words(columns) * sizeof(std::int64_t));
}

void StateCopy::note_step(const Matrix& marks) {
  if (changed_.empty() || all_changed_) return;
  host::LookupMarks(marks, values_.columns).add_to({changed_.data(), values_.columns});
}

void StateCopy::refresh(const Matrix& state) {
  if (changed_.empty() || std::exchange(all_changed_, false)) {
    std::ranges::fill(changed_, 0);
    copy(state, values_);
    return;
  }
  for (const auto [start, count] : dense_)
    copy(state.column_range(start, count), values_.column_range(start, count));
  copy_changed_blocks(state);
}

void StateCopy::copy_changed_blocks(const Matrix& state) {
  const host::LookupMarks marks(changed_.data(), values_.columns);
  std::array<std::uint32_t, host::LookupMarks::group_blocks> blocks{};
  with_real(state.type, [&]<class T>(T) {
    for (std::size_t group = 0; group < marks.groups().size(); ++group) {
      if (std::exchange(marks.groups()[group], 0) == 0) continue;
      for (const std::size_t block : std::span(blocks).first(marks.take_blocks(group, blocks.data()))) {
        // The rows are padded to whole blocks.
        for (std::size_t row = 0, first = block * LookupSums::block; row < state.rows; ++row)
          std::memcpy(values_.row<T>(row) + first, state.row<T>(row) + first, LookupSums::block * sizeof(T));
      }
    }
  });
}

}  // namespace flatnet
