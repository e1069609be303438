#include "schedule/plan.hpp"

#include <algorithm>

#include "network/layers.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {

std::vector<Range> Plan::trainable() const { return trainable_weights(network, goal.unknowns); }

std::size_t Plan::dense_weight_count() const { return weight_count() - total_count(lookups); }

std::vector<Range> Plan::dense_trainable() const {
  std::vector<Range> ranges;
  for (auto [start, count] : trainable()) {
    const std::size_t end = start + count;
    for (const Range lookup : lookups) {
      if (lookup.start < start || lookup.start >= end) continue;
      if (lookup.start > start) ranges.push_back({start, lookup.start - start});
      start = lookup.start + lookup.count;
    }
    if (start < end) ranges.push_back({start, end - start});
  }
  return ranges;
}

std::size_t Plan::place_in_copy(std::size_t weight) const {
  std::size_t place = weight;
  for (const Range lookup : lookups) place -= lookup.start < weight ? lookup.count : 0;
  return place;
}

std::size_t Plan::end_of_run(std::size_t step) const {
  std::size_t end = step + 1;
  while (steps[step].place.by_row && end < steps.size() && steps[end].place.by_row &&
         steps[end].place.repeated == steps[step].place.repeated)
    ++end;
  return end;
}

std::size_t Plan::end_of_launch(std::size_t step) const {
  std::size_t end = step + 1;
  while (end < steps.size() && steps[end].place.joins) ++end;
  return end;
}

std::size_t Plan::first_repeated() const {
  return static_cast<std::size_t>(
      std::ranges::find_if(steps, [](const Step& step) { return step.place.repeated; }) - steps.begin());
}

Partition Plan::partition(std::size_t rows, std::size_t members, std::size_t most_groups) const {
  const std::size_t most = ceil_div(most_groups, goal.members);
  if (const auto* gpu = as<GpuTile>()) {
    const bool small = rows < gpu->small_batch_rows;
    const std::size_t least_rows =
        small ? thresholds::small_batch_part_rows : thresholds::large_batch_part_rows;
    const std::size_t filling = std::min(ceil_div(tuning.units, goal.members), ceil_div(rows, least_rows));
    const std::size_t wanted = small ? filling : std::max(filling, ceil_div(rows, gpu->rows));
    const std::size_t parts = rows <= gpu->one_group_rows ? 1 : std::min(wanted, most);
    return {parts, std::min(most_groups, members * parts)};
  }
  const std::size_t group_rows = as<CpuTile>()->group_rows;
  const std::size_t parts_per_group = as<CpuTile>()->parts_per_group;
  const std::size_t worth = std::clamp<std::size_t>(
      rows / std::max(group_rows, thresholds::spare_part_rows) / most, 1, parts_per_group);
  const std::size_t parts = std::clamp<std::size_t>(rows / group_rows, 1, most) * worth;
  // A driver hands out the groups as its threads come free. The host's threads claim their parts.
  if (parts_per_group > 1 && !is_for_host()) return {parts, parts};
  return {parts,
          std::clamp<std::size_t>(rows * members / group_rows, 1, std::min(most_groups, members * parts))};
}

std::size_t Plan::copies_for(std::size_t rows) const {
  return path() == Path::fused ? partition(rows, 1, tile().groups).parts : std::min(gradient_copies, rows);
}

std::size_t Plan::member_stride() const {
  return round_up(std::max<std::size_t>(1, weight_count()), slot_slack);
}

std::size_t Plan::member_gradient_stride() const {
  return round_up(std::max<std::size_t>(1, dense_weight_count()), slot_slack);
}

std::size_t Plan::gradient_stride() const { return goal.members * member_gradient_stride(); }

std::size_t Plan::interpreter_row_elements() const {
  return std::size_t{network.layer_index.back()} * (has_gradient() ? 4 : 1);
}

std::size_t Plan::widest_product() const {
  std::size_t widest = 0;
  for (const Step& step : steps) {
    if (step.product() != nullptr) widest = std::max(widest, step.product()->contract.geometry.filters);
  }
  return widest;
}

std::size_t Plan::dense_product_bytes() const {
  std::size_t count = 0;
  for (const Step& step : steps) {
    if (step.is_forward_product() && !step.slides()) count += step.product()->contract.weight_range().count;
  }
  return std::min(count, dense_weight_count()) * size_of(type());
}

bool Plan::has_cached_sequences() const {
  const auto suits = [](const Step& step) { return !step.slides() || step.is_pointwise(); };
  return has_sequences(network) && !has_loops() && std::ranges::all_of(steps, suits) &&
         std::ranges::any_of(steps, &Step::slides) &&
         dense_weight_count() * size_of(type()) <= thresholds::cached_weight_bytes;
}

}  // namespace flatnet
