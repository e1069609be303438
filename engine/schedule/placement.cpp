// Decides which stages run on the host in place of the device, and how a layered step is spread over the
// device.
#include <algorithm>
#include <map>
#include <set>

#include "core/fail.hpp"
#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {

double step_flops(const Step& step) {
  if (const auto* product = step.product()) {
    const Geometry& geometry = product->contract.geometry;
    return 2 * static_cast<double>(geometry.output().size()) * static_cast<double>(geometry.fan_in());
  }
  if (const auto* pool = step.as<FusedPool>()) {
    const Geometry& geometry = pool->pool.geometry;
    return 2 * static_cast<double>(geometry.output().size()) * static_cast<double>(geometry.taps());
  }
  if (const auto* matrices = step.as<ir::MatMul>()) return 2 * static_cast<double>(matrices->products());
  if (step.as<ir::Lookup>()) return 32 * static_cast<double>(step.row_work());
  const auto* const map = step.as<FusedMap>();
  const auto* const piece = step.as<ir::Piece>();
  const std::size_t elements = piece != nullptr ? piece->runs * piece->length : step.widest_row();
  return static_cast<double>(elements * (1 + (map != nullptr ? map->program.nodes.size() : 0)));
}

void place_stages(Plan& plan, const Schedule& schedule) {
  std::vector<std::set<std::size_t>> values(plan.stages.size());
  std::size_t indexes = 0;
  for (const Step& step : plan.steps) {
    Stage& stage = plan.stages[step.place.stage];
    for (const SlotUse use : step.slots()) values[step.place.stage].insert(use.slot);
    plan.flops_per_row += step_flops(step) * static_cast<double>((step.place.repeated ? plan.directions : 1) *
                                                                 step.place.loop.iterations());
    if (step.slides() && step_flops(step) > launch_flops(plan)) stage.on_host = true;
    if (const auto* gather = step.as<ir::Gather>(); gather != nullptr && !plan.is_for_host()) {
      const std::size_t own = gather->starts.size() + gather->sources.size() +
                              gather->factors.size() * size_of(plan.type()) / sizeof(std::uint32_t);
      stage.on_host |= indexes + own > thresholds::constant_indexes;
      indexes += stage.on_host ? 0 : own;
    }
  }
  for (std::size_t index = 0; index < plan.stages.size(); ++index) {
    Stage& stage = plan.stages[index];
    std::size_t widest = 0;
    for (const std::size_t value : values[index]) {
      stage.bytes_per_row += plan.slots[value].width * size_of(plan.type());
      widest = std::max(widest, plan.slots[value].width);
    }
    if (plan.is_for_host()) continue;
    const bool fits =
        widest + slot_slack <= buffer_elements(plan) && stage.bytes_per_row <= plan.device.memory_bytes / 2;
    if (!fits && stage.layer == none) {
      fail<ResourceError>("a row of {} values is too large for {}, whose largest buffer is {}", widest,
                          plan.device.id, bytes_text(plan.device.buffer_bytes));
    }
    stage.on_host |= !fits || std::ranges::count(schedule.host_layers, stage.layer) > 0;
  }
  if (plan.has_loops() && std::ranges::any_of(plan.stages, &Stage::on_host))
    fail<ResourceError>(
        "a network with a sequence must run wholly on {}, but some of its layers need the host",
        plan.device.id);
  // The sparse rows are on the device.
  for (const Step& step : plan.steps) {
    if (step.as<ir::Lookup>() && step.as<ir::Lookup>()->reads_sparse_rows())
      plan.stages[step.place.stage].on_host = false;
  }
}

void insert_transfers(Plan& plan) {
  std::vector<Step> steps;
  std::map<std::size_t, std::size_t> moved;
  for (Step& step : plan.steps) {
    const Placement on_device = step.place;
    const bool on_host = step.place.on_host = plan.stages[step.place.stage].on_host;
    for (SlotUse& use : step.in) {
      if (plan.slots[use.slot].on_host == on_host) continue;
      const auto [copy, first] = moved.emplace(use.slot, plan.slots.size());
      if (first) {
        plan.slots.push_back({use.width, on_host});
        steps.push_back({Transfer{}, {use}, {{copy->second, use.width}}, on_device});
      }
      use.slot = copy->second;
    }
    for (const SlotUse use : step.out) plan.slots[use.slot].on_host = on_host;
    steps.push_back(std::move(step));
  }
  plan.steps = std::move(steps);
}

void arrange_layered_steps(Plan& plan) {
  for (Step& step : plan.steps) {
    // In training a packed copy of the weights would be written out after every step, only to be read once.
    if (auto* product = std::get_if<FusedProduct>(&step.operation)) {
      const Geometry& geometry = product->contract.geometry;
      if (plan.is_for_host() && plan.has_gradient() && geometry.is_dense() &&
          std::min(geometry.channels, geometry.filters) >= thresholds::blocked_side)
        product->method = FusedProduct::Method::blocked;
    }
    // The rows of a gradient are spread over enough copies to keep the device busy.
    if (step.adds_to_gradient() && !plan.is_for_host() && !plan.is_gpu_style() && step.is_generated()) {
      const std::size_t tiles =
          ceil_div(step.gradient_range().count, plan.tuning.accumulators * plan.tuning.lanes);
      step.place.chunks = std::min({ceil_div(plan.tuning.groups, tiles), affordable_gradient_copies(plan),
                                    thresholds::gradient_chunks});
    }
    if (plan.has_gradient()) plan.gradient_copies = std::max(plan.gradient_copies, step.place.chunks);
  }
}

}  // namespace flatnet
