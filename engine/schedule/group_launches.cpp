#include "schedule/group_launches.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include <cmath>
#include <functional>
#include <map>
#include "schedule/blocks.hpp"
#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

bool is_device_gradient(const Step& step) {
  return step.is_generated() && step.adds_to_gradient() && step.place.loop.steps == 0;
}

/// Whether one group can take some rows through all these steps and still leave the device enough groups.
bool can_chain(std::span<const Step> steps) {
  const bool multiplies =
      std::ranges::any_of(steps, [](const Step& step) { return step.product() != nullptr; });
  return std::ranges::all_of(steps, [&](const Step& step) {
    const bool is_narrow = step.product() == nullptr ||
                           (!step.slides() && product_size(step, 1).columns <= thresholds::fused_gpu_units);
    return step.is_generated() && !step.adds_to_gradient() && is_narrow &&
           step.place.is_in_section_of(steps[0].place) &&
           step.row_width() <= (multiplies ? thresholds::chained_product_width : thresholds::chained_width);
  });
}

bool can_share_launch(std::span<const Step> steps) {
  std::size_t slots = 0;
  for (const Step& step : steps) slots += step.in.size() + step.out.size();
  if (slots > thresholds::launch_slots) return false;
  if (std::ranges::all_of(steps, is_device_gradient))
    return steps.size() <= thresholds::launch_gradient_steps;
  return steps.size() <= thresholds::launch_steps && can_chain(steps);
}

/// Halves the chunks of the largest share until all the scratch is in proportion to the gradient and the
/// rows.
void limit_scratch(std::vector<GradientShare>& shares, const Plan& plan, std::size_t rows) {
  const std::size_t worth = std::max(
      thresholds::free_chunk_values,
      plan.dense_weight_count() * std::max<std::size_t>(2, rows / thresholds::small_batch_part_rows / 2));
  const std::size_t most =
      std::min({rows < thresholds::large_batch_rows ? worth : none, buffer_elements(plan),
                thresholds::gradient_copy_bytes / size_of(plan.type())});
  while (scratch_elements(shares) > most)
    std::ranges::max_element(shares, {}, &GradientShare::scratch_elements)->chunks /= 2;
}

}  // namespace

void join_launches(Plan& plan) {
  // Nothing reads a gradient, so all its steps can run side by side at the end.
  std::multimap<std::size_t, Step> ordered;
  for (const Step& step : plan.steps)
    ordered.emplace(is_device_gradient(step) ? 1 + step.gradient_range().start : 0, step);
  std::ranges::transform(ordered, plan.steps.begin(), [](auto& entry) { return std::move(entry.second); });
  for (std::size_t first = 0, index = 1; index < plan.steps.size(); ++index) {
    Step& step = plan.steps[index];
    step.place.joins = can_share_launch(std::span(plan.steps).subspan(first, index + 1 - first));
    if (!step.place.joins) first = index;
    if (step.place.joins && !step.adds_to_gradient())
      plan.steps[first].place.chained = step.place.chained = true;
  }
  // A tall tile stages the weights less often, but makes fewer groups.
  constexpr std::size_t tall = 64;
  plan.layout =
      GpuLayers{plan.goal.batch != 0 && plan.goal.batch < tall * plan.tuning.units ? tall / 2 : tall};
}

Spread spread_of(const Plan& plan, std::size_t launch, std::size_t rows) {
  const Tuning& tuning = plan.tuning;
  const Step& first = plan.steps[launch];
  if (first.place.chained) {
    const auto steps = std::span(plan.steps).subspan(launch, plan.end_of_launch(launch) - launch);
    std::size_t tile_rows = thresholds::most_tile_rows;
    for (const Step& step : steps)
      tile_rows = std::min(tile_rows, ceil_div(16 * tuning.group_size, step.row_width()));
    // A product's blocks are shaped for the plan's rows, and take as long for fewer.
    if (std::ranges::any_of(steps, [](const Step& step) { return step.product() != nullptr; }))
      tile_rows = plan.tile_rows();
    const std::size_t filling = std::min(tuning.units, ceil_div(rows, thresholds::large_batch_part_rows));
    return {1, std::min(thresholds::launch_tiles, std::max(filling, ceil_div(rows, tile_rows)))};
  }
  if (is_block_product(first))
    return {std::min(block_of(plan, first).count(product_size(first, rows)), 64 * tuning.groups)};
  const auto* const map = first.as<FusedMap>();
  const std::size_t items = map != nullptr && map->reduces()
                                ? reduction_items(*map) * reduction_split(plan, first)
                                : ceil_div(first.row_width(), tuning.lanes);
  return {std::min(ceil_div(rows * items, tuning.group_size), 8 * tuning.groups)};
}

std::vector<GradientShare> gradient_shares(const Plan& plan, std::size_t launch, std::size_t rows) {
  std::vector<GradientShare> shares;
  std::vector<double> block_work;
  double work = 0;
  const std::size_t least_depth =
      thresholds::small_batch_part_rows * (rows < thresholds::large_batch_rows ? 2 : 1);
  for (std::size_t index = launch; index < plan.end_of_launch(launch); ++index) {
    const Step& step = plan.steps[index];
    if (!shares.empty() && shares.back().weights.start == step.gradient_range().start) {
      ++shares.back().steps.count;
      continue;
    }
    const Block block = block_of(plan, step);
    const ProductSize size = product_size(step, rows);
    shares.push_back({{index, 1},
                      step.gradient_range(),
                      block.count(size),
                      std::max<std::size_t>(1, size.depth / least_depth)});
    // The values that a block reads serve as an estimate of its time.
    block_work.push_back(static_cast<double>(size.depth) *
                         static_cast<double>(block.rows() + block.columns()));
    work += block_work.back() * static_cast<double>(shares.back().blocks);
  }
  const double work_each = work / static_cast<double>(2 * plan.tuning.units);
  for (std::size_t k = 0; k < shares.size(); ++k)
    shares[k].chunks =
        std::min(shares[k].chunks, static_cast<std::size_t>(std::ceil(block_work[k] / work_each)));
  limit_scratch(shares, plan, rows);
  return shares;
}

std::size_t scratch_elements(const std::vector<GradientShare>& shares) {
  return std::transform_reduce(shares.begin(), shares.end(), std::size_t{0}, std::plus(),
                               std::mem_fn(&GradientShare::scratch_elements));
}

Merge merge_of(const Tuning& tuning, std::size_t copies, std::size_t count) {
  // With a larger split, neighbouring work-items would no longer read whole cache lines.
  const std::size_t useful_split = std::max<std::size_t>(1, tuning.group_size / 8);
  const std::size_t split = std::bit_floor(std::clamp<std::size_t>(copies / 4, 1, useful_split));
  return {split,
          std::min(ceil_div(ceil_div(count, tuning.lanes) * split, tuning.group_size), 8 * tuning.groups)};
}

Merge merge_of(const Tuning& tuning, const std::vector<GradientShare>& shares) {
  const GradientShare& largest = *std::ranges::max_element(shares, {}, &GradientShare::scratch_elements);
  return largest.chunks > 1 ? merge_of(tuning, largest.chunks, largest.weights.count) : Merge{1, 0};
}

}  // namespace flatnet
