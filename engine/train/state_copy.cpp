#include "train/state_copy.hpp"

#include <algorithm>

#include "host/lookup_marks.hpp"

namespace flatnet {

StateCopy::StateCopy(DeviceArrays& arrays, const Matrix& state)
    : state_(state),
      dense_(arrays.plan().dense_trainable()),
      values_(memory_.matrix(arrays.backend(), state.type, state.rows, state.columns)) {
  // For fewer lookup weights, copying them all is faster than tracking their changes.
  constexpr std::size_t fewest_tracked_weights = 65536;
  const Plan& plan = arrays.plan();
  if (arrays.backend().is_host() && plan.goal.members == 1 &&
      plan.weight_count() - plan.dense_weight_count() >= fewest_tracked_weights) {
    is_saved_.resize(state.columns / LookupSums::block);
    saved_.reserve(is_saved_.size());
  } else {
    arrays.backend().zero(values_);
  }
}

void StateCopy::refresh() {
  if (is_saved_.empty()) return copy(state_, values_);
  for (const std::size_t block : saved_) is_saved_[block] = false;
  saved_.clear();
  is_saving_ = true;
  for (const Range weights : dense_) save_all(weights);
}

void StateCopy::note_step(const Matrix& marks) {
  if (!is_saving_ || saved_.size() == is_saved_.size()) return;
  host::LookupMarks(marks, state_.columns).for_each_block([&](std::size_t block) { save(block); });
}

void StateCopy::note_all() {
  if (is_saving_ && saved_.size() < is_saved_.size()) save_all({0, state_.columns});
}

void StateCopy::restore() const {
  if (is_saved_.empty()) return copy(values_, state_);
  for (std::size_t place = 0; place < saved_.size(); ++place) move_block(place, true);
}

void StateCopy::save(std::size_t block) {
  if (is_saved_[block]) return;
  is_saved_[block] = true;
  saved_.push_back(static_cast<std::uint32_t>(block));
  move_block(saved_.size() - 1, false);
}

void StateCopy::save_all(Range weights) {
  const std::size_t end = ceil_div(weights.start + weights.count, LookupSums::block);
  for (std::size_t block = weights.start / LookupSums::block; block < end; ++block) save(block);
}

void StateCopy::move_block(std::size_t place, bool to_state) const {
  with_real(state_.type, [&]<class T>(T) {
    for (std::size_t row = 0; row < state_.rows; ++row) {
      T* const present = state_.row<T>(row) + saved_[place] * LookupSums::block;
      T* const kept = values_.row<T>() + (place * state_.rows + row) * LookupSums::block;
      std::copy_n(to_state ? kept : present, LookupSums::block, to_state ? present : kept);
    }
  });
}

}  // namespace flatnet
