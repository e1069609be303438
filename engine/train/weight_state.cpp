#include "train/weight_state.hpp"

#include <algorithm>
#include <cmath>

#include "expr/activation.hpp"
#include "network/layers.hpp"

namespace flatnet {

WeightState::WeightState(DeviceArrays& arrays, Ranks* ranks, std::span<const double> weights,
                         std::span<const double> moments)
    : arrays_(arrays),
      ranks_(ranks),
      trainable_(arrays.plan().dense_trainable()),
      positive_(positive_weights(arrays.plan().network)),
      state_(arrays.zeros(3, arrays.plan().goal.members * arrays.plan().member_stride())),
      aside_(arrays, state_),
      kept_(arrays, state_) {
  if (arrays.plan().goal.members == 1) state_.columns = arrays.plan().weight_count();
  upload(weights, device_weights());
  if (!moments.empty()) upload(moments, state_.row_range(1, 2));
}

Matrix WeightState::by_member(const Matrix& state) const {
  const Plan& plan = arrays_.plan();
  return state.reshaped(plan.goal.members, plan.member_stride()).column_range(0, plan.weight_count());
}

void WeightState::note_change() {
  ++version_;
  aside_.note_all();
  kept_.note_all();
}

void WeightState::update(const UpdateRule& rule, std::span<const double> scalars, const Matrix& gradients,
                         LookupGradient* lookups) {
  if (lookups != nullptr && lookups->is_marked()) {
    ++version_;
    for (StateCopy* each : {&aside_, &kept_}) each->note_step(lookups->sums().marks);
  } else {
    note_change();
  }
  if (lookups != nullptr) lookups->update(rule, scalars, state_);
  apply_rule(rule, scalars, gradients);
  for (const Range range : positive_) {
    static const expr::Program not_negative = expr::compile(Activation("x < 0 ? 0 : x"));
    const Matrix weights = device_weights().column_range(range.start, range.count);
    arrays_.backend().map(not_negative, {&weights, 1}, {}, weights);
  }
}

void WeightState::apply_rule(const UpdateRule& rule, std::span<const double> scalars,
                             const Matrix& gradients) {
  const Plan& plan = arrays_.plan();
  const auto update_range = [&](Range part, std::size_t in_copy) {
    Update own{&rule.program(),
               scalars,
               state_.column_range(part.start, part.count),
               gradients.column_range(in_copy, part.count),
               rule.is_adam(),
               !plan.overwrites_gradient()};
    if (plan.path() == Path::layered) own.layer_starts = plan.network.weight_index;
    own.first_weight = part.start;
    arrays_.backend().update(own);
  };
  if (plan.goal.members == 1 || !plan.lookups.empty()) {
    for (std::size_t member = 0; member < plan.goal.members; ++member) {
      for (const auto [start, count] : trainable_)
        update_range({member * plan.member_stride() + start, count},
                     member * plan.member_gradient_stride() + plan.place_in_copy(start));
    }
    return;
  }
  update_range({0, state_.columns}, 0);
  restore_frozen();
}

// All the members are updated as one row, and a decay would shrink their frozen weights with the rest.
void WeightState::restore_frozen() {
  std::size_t start = 0;
  const auto restore_up_to = [&](std::size_t end) {
    copy(by_member(aside_.values()).column_range(start, end - start),
         device_weights().column_range(start, end - start));
  };
  for (const Range trained : trainable_) {
    restore_up_to(trained.start);
    start = trained.start + trained.count;
  }
  restore_up_to(arrays_.plan().weight_count());
}

bool WeightState::weights_are_finite() {
  const double own = download(arrays_.row_sums(state_.row_range(0, 1)))[0];
  if (ranks_ == nullptr) return std::isfinite(own);
  const std::vector<double> sums = ranks_->from_each(own);
  if (std::ranges::any_of(sums, [&](double sum) { return sum != own; })) copy_from_first_rank();
  return std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); });
}

void WeightState::copy_from_first_rank() {
  std::string bytes(state_.size() * size_of(state_.type), 0);
  copy(state_, host_matrix(bytes.data(), state_.type, state_.extent()));
  ranks_->broadcast(bytes);
  note_change();
  copy(host_matrix(bytes.data(), state_.type, state_.extent()), state_);
}

void WeightState::keep() {
  std::swap(aside_, kept_);
  aside_.forget();
  has_kept_ = true;
}

void WeightState::roll_back() {
  // The copy that is not restored is refreshed before its next use.
  (has_kept_ ? kept_ : aside_).restore();
  ++version_;
}

}  // namespace flatnet
