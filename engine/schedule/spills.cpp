// Makes a GPU's tile smaller by spilling: a value that waits for the backward pass moves to global memory
// until then.
#include <algorithm>
#include <utility>

#include "schedule/passes.hpp"

namespace flatnet {
namespace {

/// Moving a narrower value would cost more barriers than its place in the tile is worth.
constexpr std::size_t least_spilled_width = 8;

/// For each step, the values that it reads after at least one whole product has run without them.
std::vector<std::vector<std::size_t>> late_reads(const Plan& plan) {
  std::vector<std::vector<std::size_t>> late(plan.steps.size());
  std::vector<std::size_t> products_at_last_use(plan.slots.size());
  std::size_t products = 0;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    for (const SlotUse use : step.in) {
      if (use.width >= least_spilled_width && products_at_last_use[use.slot] < products &&
          std::ranges::count(late[index], use.slot) == 0)
        late[index].push_back(use.slot);
    }
    if (step.product() != nullptr && !step.adds_to_gradient()) ++products;
    for (const SlotUse use : step.slots()) products_at_last_use[use.slot] = products;
  }
  return late;
}

}  // namespace

void insert_spills(Plan& plan) {
  const std::vector<std::vector<std::size_t>> late = late_reads(plan);
  std::vector<std::size_t> last_write(plan.slots.size());
  std::vector<std::size_t> spill_of(plan.slots.size(), none);
  std::vector<std::size_t> in_tile(plan.slots.size());
  const auto add_slot = [&](const Slot& slot) {
    plan.slots.push_back(slot);
    return plan.slots.size() - 1;
  };
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    for (const SlotUse use : plan.steps[index].out) {
      last_write[use.slot] = index;
      in_tile[use.slot] = use.slot;
    }
    for (const std::size_t value : late[index]) {
      if (spill_of[value] == none)
        spill_of[value] = add_slot({.width = plan.slots[value].width, .spilled = true});
    }
  }
  std::vector<Step> steps;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    Step& step = plan.steps[index];
    const auto move = [&](std::size_t from, std::size_t to) {
      const std::size_t width = plan.slots[from].width;
      steps.push_back({Transfer{}, {{from, width}}, {{to, width}}, step.place});
    };
    for (const std::size_t value : late[index]) {
      in_tile[value] = add_slot({plan.slots[value].width});
      move(spill_of[value], in_tile[value]);
    }
    for (SlotUse& use : step.in) use.slot = in_tile[use.slot];
    steps.push_back(step);
    for (const SlotUse use : step.out) {
      if (spill_of[use.slot] != none && last_write[use.slot] == index) move(use.slot, spill_of[use.slot]);
    }
  }
  plan.steps = std::move(steps);
}

}  // namespace flatnet
