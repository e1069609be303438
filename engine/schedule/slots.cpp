// Keeps the scratch small: it finds when each value is last used, and lets values share slots, as a register
// allocator would.
#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet {
namespace {

/// Hands out the free slot whose width is nearest, or a new one.
class SlotPool {
 public:
  /// With `exact`, a slot only ever holds values of one width.
  explicit SlotPool(bool exact) : exact_(exact) {}

  /// With `unused`, the slot is a new one.
  std::size_t take(const Slot& wanted, bool unused) {
    Widths& widths = free_of_kind(wanted);
    const auto best = unused ? widths.end() : nearest(widths, wanted.width);
    if (best == widths.end()) {
      slots_.push_back(wanted);
      return slots_.size() - 1;
    }
    const std::size_t slot = best->second.back().slot;
    best->second.pop_back();
    if (best->second.empty()) widths.erase(best);
    slots_[slot].width = std::max(slots_[slot].width, wanted.width);
    return slot;
  }

  void give_back(std::size_t slot) {
    free_of_kind(slots_[slot])[slots_[slot].width].push_back({slot, ++returns_});
  }
  [[nodiscard]] const std::vector<Slot>& slots() const { return slots_; }

 private:
  struct Free {
    std::size_t slot;
    std::size_t when;
  };
  /// The free slots of each width, in the order in which they came back.
  using Widths = std::map<std::size_t, std::vector<Free>>;

  Widths& free_of_kind(const Slot& slot) { return free_[{slot.on_host, slot.one_row}]; }

  // Of equally near slots the one that was freed last is taken, since it is the likeliest to be in a cache.
  Widths::iterator nearest(Widths& widths, std::size_t width) const {
    if (exact_) return widths.find(width);
    const auto above = widths.lower_bound(width);
    if (above == widths.begin()) return above;
    const auto below = std::prev(above);
    const bool takes_above =
        above != widths.end() && std::pair(above->first - width, below->second.back().when) <
                                     std::pair(width - below->first, above->second.back().when);
    return takes_above ? above : below;
  }

  bool exact_;
  std::vector<Slot> slots_;
  std::map<std::pair<bool, bool>, Widths> free_;
  std::size_t returns_ = 0;
};

std::vector<std::size_t> values_of(const Step& step) {
  std::vector<std::size_t> values;
  for (const SlotUse use : step.slots()) values.push_back(use.slot);
  return values;
}

/// The host's generated code reads a copy's source in place of the copy, for as long as the source is not
/// overwritten. So the source keeps its slot until the copy's last use. Returns, for each step, the values
/// whose slots are kept until then.
std::vector<std::vector<std::size_t>> keep_sources_of_copies(const Plan& plan,
                                                             std::vector<std::size_t>& last_use) {
  std::vector<std::vector<std::size_t>> kept(plan.steps.size());
  if (!plan.is_for_host() || plan.path() != Path::fused || std::ranges::any_of(plan.steps, &Step::slides))
    return kept;
  for (std::size_t index = plan.steps.size(); index-- > 0;) {
    const Step& step = plan.steps[index];
    if (!step.is_plain_copy()) continue;
    const std::size_t end = last_use[step.out[0].slot];
    if (end == none || end <= last_use[step.in[0].slot]) continue;
    last_use[step.in[0].slot] = end;
    kept[end].push_back(step.in[0].slot);
  }
  return kept;
}

}  // namespace

void run_images_by_row(Plan& plan) {
  if (std::ranges::none_of(plan.steps, &Step::slides) || plan.has_loops() || plan.has_cached_sequences())
    return;
  // A dense layer needs many rows at once to repay reading its weights.
  for (Step& step : plan.steps)
    step.place.by_row =
        (step.slides() || step.product() == nullptr) && step.widest_row() >= thresholds::by_row_width;
  std::vector<std::size_t> first_run(plan.slots.size(), none);
  for (std::size_t start = 0; start < plan.steps.size(); start = plan.end_of_run(start)) {
    for (const Step& step : std::span(plan.steps).subspan(start, plan.end_of_run(start) - start)) {
      for (const std::size_t value : values_of(step)) {
        first_run[value] = std::min(first_run[value], start);
        plan.slots[value].one_row = step.place.by_row && first_run[value] == start;
      }
    }
  }
}

std::vector<std::size_t> last_uses(const Plan& plan) {
  std::vector<std::size_t> last_use(plan.slots.size());
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    for (const std::size_t value : values_of(plan.steps[index])) last_use[value] = index;
  }
  // A value that the repeated steps read from the earlier steps must last through every direction.
  const std::size_t first_repeated = plan.first_repeated();
  for (const Step& step : std::span(plan.steps).first(first_repeated)) {
    for (const std::size_t value : values_of(step)) {
      if (last_use[value] >= first_repeated) last_use[value] = none;
    }
  }
  // A value that a loop takes from outside must last through every iteration.
  std::vector<std::size_t> made_in(plan.slots.size(), none);
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Loop& loop = plan.steps[index].place.loop;
    for (const std::size_t value : values_of(plan.steps[index])) {
      if (made_in[value] == none) made_in[value] = loop.section;
      if (loop.steps > 0 && made_in[value] != loop.section && last_use[value] == index)
        last_use[value] = none;
    }
  }
  return last_use;
}

void share_slots(Plan& plan) {
  std::vector<std::size_t> last_use = last_uses(plan);
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    for (SlotUse& use : plan.steps[index].in) use.last = last_use[use.slot] == index;
  }
  const std::vector<std::vector<std::size_t>> kept = keep_sources_of_copies(plan, last_use);
  // The groups of a GPU's launch may be at different steps, so a row must have one place in a slot.
  SlotPool pool(plan.is_gpu_style());
  std::vector<std::size_t> slot_of(plan.slots.size(), none);
  std::vector<std::size_t> freed_after_run;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    Step& step = plan.steps[index];
    // A map may work in place, over an operand that no later step reads.
    for (const SlotUse result : step.as<FusedMap>() ? std::span(step.out) : std::span<SlotUse>()) {
      const auto spent = std::ranges::find_if(step.in, [&](SlotUse each) {
        return last_use[each.slot] == index && each.width == step.widest_row() &&
               result.width == each.width && plan.slots[each.slot].one_row == plan.slots[result.slot].one_row;
      });
      if (spent == step.in.end()) continue;
      slot_of[result.slot] = slot_of[spent->slot];
      last_use[spent->slot] = none;
    }
    std::vector<std::size_t> values = values_of(step);
    std::ranges::copy(kept[index], std::back_inserter(values));
    for (const std::size_t value : values) {
      // A loop fills a sequence over all its iterations, so no earlier step of the loop may share that slot.
      const bool fills = step.is_timed() && step.as<ir::Piece>()->to.per_step > 0;
      if (slot_of[value] == none) slot_of[value] = pool.take(plan.slots[value], fills);
    }
    for (const std::size_t value : values) {
      if (last_use[value] != index) continue;
      last_use[value] = none;
      if (plan.slots[value].one_row) {
        pool.give_back(slot_of[value]);
      } else {
        freed_after_run.push_back(slot_of[value]);
      }
    }
    // A run takes one row at a time, so its later rows still need these slots until the run ends.
    if (plan.end_of_run(index) == index + 1) {
      for (const std::size_t slot : std::exchange(freed_after_run, {})) pool.give_back(slot);
    }
    for (SlotUse& use : step.in) use.slot = slot_of[use.slot];
    for (SlotUse& use : step.out) use.slot = slot_of[use.slot];
  }
  plan.slots = pool.slots();
}

}  // namespace flatnet
