#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "plan/lower.hpp"

namespace flatnet {
namespace {

/// Hands out the free slot whose width is nearest, or a new one.
class SlotPool {
 public:
  std::size_t take(const Slot& wanted) {
    const auto waste = [&](std::size_t slot) {
      if (slots_[slot].on_host != wanted.on_host || slots_[slot].one_row != wanted.one_row) return none;
      return std::max(slots_[slot].width, wanted.width) - std::min(slots_[slot].width, wanted.width);
    };
    const auto best = std::ranges::min_element(free_, {}, waste);
    if (best == free_.end() || waste(*best) == none) {
      slots_.push_back(wanted);
      return slots_.size() - 1;
    }
    const std::size_t slot = *best;
    free_.erase(best);
    slots_[slot].width = std::max(slots_[slot].width, wanted.width);
    return slot;
  }

  // The latest first, since it is the likeliest to be in a cache.
  void give_back(std::size_t slot) { free_.insert(free_.begin(), slot); }
  [[nodiscard]] const std::vector<Slot>& slots() const { return slots_; }

 private:
  std::vector<Slot> slots_;
  std::vector<std::size_t> free_;
};

std::vector<std::size_t> values_of(const Step& step) {
  std::vector<std::size_t> values(step.in.begin(), step.in.end());
  values.insert(values.end(), step.out.begin(), step.out.end());
  std::erase(values, none);
  return values;
}

bool works_in_place(const Step& step) {
  return step.kind == StepKind::map || step.kind == StepKind::channel_affine ||
         step.kind == StepKind::dropout;
}

}  // namespace

void remove_dead_steps(Plan& plan) {
  std::vector<bool> needed(plan.slots.size());
  const auto is_needed = [&](std::size_t value) { return value != none && needed[value]; };
  std::vector<Step> kept;
  for (Step& step : std::views::reverse(plan.steps)) {
    const bool has_effect = step.kind == StepKind::store_outputs ||
                            step.kind == StepKind::store_derivatives || step.kind == StepKind::loss ||
                            step.kind == StepKind::weigh_rows || step.adds_to_gradient();
    if (!has_effect && std::ranges::none_of(step.out, is_needed)) continue;
    if (!is_needed(step.out[1])) step.out[1] = none;
    for (const std::size_t value : step.in) {
      if (value != none) needed[value] = true;
    }
    kept.push_back(std::move(step));
  }
  plan.steps.assign(kept.rbegin(), kept.rend());
}

void merge_maps_into_products(Plan& plan) {
  std::vector<std::size_t> uses(plan.slots.size());
  for (const Step& step : plan.steps) {
    for (const std::size_t value : values_of(step)) ++uses[value];
  }
  const auto takes = [&](const Step& product, const Step& map) {
    return product.is_product() && !product.adds_to_gradient() && !product.slides() &&
           product.program.is_identity() && product.out[1] == none && map.kind == StepKind::map &&
           map.in[0] == product.out[0] && uses[product.out[0]] == 2 && map.repeated == product.repeated;
  };
  std::vector<Step> steps;
  for (Step& step : plan.steps) {
    if (steps.empty() || !takes(steps.back(), step)) {
      steps.push_back(std::move(step));
      continue;
    }
    Step& product = steps.back();
    product.program = step.program;
    product.in = {product.in[0], step.in[1], step.in[2]};
    product.in_widths = {product.in_widths[0], step.in_widths[1], step.in_widths[2]};
    product.out[0] = step.out[0];
  }
  plan.steps = std::move(steps);
}

void insert_transfers(Plan& plan) {
  std::vector<Step> steps;
  std::map<std::size_t, std::size_t> moved;
  for (Step step : plan.steps) {
    step.on_host = plan.stages[step.stage].on_host;
    for (std::size_t& value : step.in) {
      if (value == none || plan.slots[value].on_host == step.on_host) continue;
      const auto [copy, first] = moved.emplace(value, plan.slots.size());
      if (first) {
        const std::size_t width = plan.slots[value].width;
        plan.slots.push_back({width, step.on_host});
        steps.push_back({.kind = StepKind::transfer,
                         .in = {value, none, none},
                         .out = {copy->second, none},
                         .lines = {1, width},
                         .stage = step.stage,
                         .repeated = step.repeated});
      }
      value = copy->second;
    }
    for (const std::size_t value : step.out) {
      if (value != none) plan.slots[value].on_host = step.on_host;
    }
    steps.push_back(std::move(step));
  }
  plan.steps = std::move(steps);
}

void run_images_by_row(Plan& plan) {
  if (std::ranges::none_of(plan.steps, &Step::slides)) return;
  // A dense layer needs many rows at once to repay reading its weights, and a short row is not worth a call.
  for (Step& step : plan.steps)
    step.by_row = (step.slides() || !step.is_product()) && step.widest_row() >= 1024;
  std::vector<std::size_t> first_run(plan.slots.size(), none);
  for (std::size_t start = 0; start < plan.steps.size(); start = plan.end_of_run(start)) {
    for (const Step& step : std::span(plan.steps).subspan(start, plan.end_of_run(start) - start)) {
      for (const std::size_t value : values_of(step)) {
        first_run[value] = std::min(first_run[value], start);
        plan.slots[value].one_row = step.by_row && first_run[value] == start;
      }
    }
  }
}

void share_slots(Plan& plan) {
  std::vector<std::size_t> last_use(plan.slots.size());
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    for (const std::size_t value : values_of(plan.steps[index])) last_use[value] = index;
  }
  // What the repeated steps take from the others must last through every direction.
  const std::size_t first_repeated = plan.first_repeated();
  for (const Step& step : std::span(plan.steps).first(first_repeated)) {
    for (const std::size_t value : values_of(step)) {
      if (last_use[value] >= first_repeated) last_use[value] = none;
    }
  }
  SlotPool pool;
  std::vector<std::size_t> slot_of(plan.slots.size(), none);
  std::vector<std::size_t> held_for_run;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    Step& step = plan.steps[index];
    if (works_in_place(step) && last_use[step.in[0]] == index &&
        plan.slots[step.in[0]].one_row == plan.slots[step.out[0]].one_row) {
      slot_of[step.out[0]] = slot_of[step.in[0]];
      last_use[step.in[0]] = none;
    }
    const std::vector<std::size_t> values = values_of(step);
    for (const std::size_t value : values) {
      if (slot_of[value] == none) slot_of[value] = pool.take(plan.slots[value]);
    }
    for (const std::size_t value : values) {
      if (last_use[value] != index) continue;
      last_use[value] = none;
      if (plan.slots[value].one_row) {
        pool.give_back(slot_of[value]);
      } else {
        held_for_run.push_back(slot_of[value]);
      }
    }
    // Within a run, a value's later rows are still to be read.
    if (plan.end_of_run(index) == index + 1) {
      for (const std::size_t slot : std::exchange(held_for_run, {})) pool.give_back(slot);
    }
    for (std::size_t& value : step.in) value = value == none ? none : slot_of[value];
    for (std::size_t& value : step.out) value = value == none ? none : slot_of[value];
  }
  plan.slots = pool.slots();
}

}  // namespace flatnet
