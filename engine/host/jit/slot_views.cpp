#include "host/jit/slot_views.hpp"

#include <algorithm>

namespace flatnet::host::jit {

void write_copy(Kernel& kernel, Cursor from, Cursor to, std::size_t runs, std::size_t length) {
  const std::size_t lanes = kernel.target().lanes;
  // Short runs are copied several at a time, so that the loop's own instructions do not outnumber theirs.
  const std::size_t together = std::max<std::size_t>(1, 8 / ceil_div(length, lanes));
  kernel.for_chunks(runs, together, {from, to}, [&](const Addresses& first, std::size_t runs_here) {
    for (std::size_t run = 0; run < runs_here; ++run) {
      kernel.for_chunks(length, 8 * lanes, {{first[0] + run * from.step, 1}, {first[1] + run * to.step, 1}},
                        [&](const Addresses& at, std::size_t count) {
                          for (std::size_t i = 0; i < count; i += lanes)
                            kernel.store(
                                length == 1 ? kernel.broadcast(at[0]) : kernel.load(at[0] + i, count - i),
                                at[1] + i, count - i);
                        });
    }
  });
}

// It takes one square of lanes by lanes at a time.
void write_transpose(Kernel& kernel, Cursor from, Cursor to, std::size_t rows, std::size_t columns) {
  const std::size_t lanes = kernel.target().lanes;
  // A whole vector must not reach into the next row of the result.
  to.start.padded = to.start.padded && to.step >= round_up(rows, lanes);
  kernel.for_chunks(rows, lanes, {from, {to.start, 1}}, [&](const Addresses& first, std::size_t height) {
    kernel.for_chunks(columns, lanes, {{first[0], 1}, {first[1], to.step}},
                      [&](const Addresses& at, std::size_t width) {
                        std::vector<Id> square(lanes, kernel.trace().constant(0));
                        for (std::size_t row = 0; row < height; ++row)
                          square[row] = kernel.load(at[0] + row * from.step, width);
                        for (std::size_t half = 1; half < lanes; half *= 2) {
                          for (std::size_t k = 0; k < lanes; ++k) {
                            if ((k & half) == 0)
                              std::tie(square[k], square[k + half]) =
                                  kernel.deinterleave(square[k], square[k + half], 2 * half);
                          }
                        }
                        for (std::size_t row = 0; row < width; ++row)
                          kernel.store(square[row], at[1] + row * to.step, height);
                      });
  });
}

auto SlotViews::cover(SlotUse use) const -> Views {
  const auto found = views_.find(use.slot);
  Views all = found == views_.end() ? Views() : found->second;
  for (std::size_t unit = 0; unit < use.width;) {
    const auto next = all.lower_bound(unit);
    const std::size_t end = next == all.end() ? use.width : next->first;
    if (end > unit) all[unit] = {{slots_[use.slot] + unit * inner_, inner_, end - unit}, use.slot};
    unit += all.at(unit).segment.units;
  }
  return all;
}

std::vector<Segment> SlotViews::segments(SlotUse use) const {
  std::vector<Segment> all;
  for (const auto& [first, view] : cover(use)) all.push_back(view.segment);
  return all;
}

Address SlotViews::whole(SlotUse use) {
  const std::vector<Segment> parts = segments(use);
  if (parts.size() == 1 && (parts[0].step == inner_ || use.width == 1)) return parts[0].start;
  make_copies(use.slot);
  return slots_[use.slot];
}

void SlotViews::before_writing(std::size_t slot) {
  std::vector<std::size_t> readers;
  for (const auto& [reader, views] : views_) {
    if (std::ranges::any_of(views, [&](const auto& each) { return each.second.source == slot; }))
      readers.push_back(reader);
  }
  for (const std::size_t reader : readers) make_copies(reader);
}

void SlotViews::note_copy(SlotUse from, Range units, SlotUse to, std::size_t first) {
  for (const auto& [start, view] : cover(from)) {
    const std::size_t end = std::min(start + view.segment.units, units.start + units.count);
    const std::size_t begin = std::max(start, units.start);
    if (begin < end)
      note_copy(part_of({&view.segment, 1}, {begin - start, end - begin})[0], view.source, to,
                first + begin - units.start);
  }
}

void SlotViews::note_copy(Segment from, std::size_t source, SlotUse to, std::size_t first) {
  // A product has a loop for each segment, and many short loops would take longer than the copies.
  constexpr std::size_t most_views = 8;
  const auto overlaps = [&](const auto& other) {
    return other.first < first + from.units && first < other.first + other.second.segment.units;
  };
  if (views_[to.slot].size() == most_views || std::ranges::any_of(views_[to.slot], overlaps))
    make_copies(to.slot);
  views_[to.slot][first] = {from, source};
}

void SlotViews::write(Segment from, Segment to) {
  if (from.step == inner_ && to.step == inner_)
    return write_copy(kernel_, {from.start}, {to.start}, 1, from.units * inner_);
  write_copy(kernel_, {from.start, from.step}, {to.start, to.step}, from.units, inner_);
}

void SlotViews::copy(SlotUse from, Segment to) {
  to.start.padded = false;
  for (const auto& [first, view] : cover(from)) write(view.segment, {to.start + first * to.step, to.step});
}

void SlotViews::make_copies(std::size_t slot) {
  const auto made = views_.extract(slot);
  if (made.empty()) return;
  for (const auto& [first, view] : made.mapped()) {
    Address to = slots_[slot] + first * inner_;
    // Other units may follow these in the slot, and a whole vector would overwrite them.
    to.padded = false;
    write(view.segment, {to, inner_});
  }
}

void SlotViews::make_all_copies() {
  while (!views_.empty()) make_copies(views_.begin()->first);
}

}  // namespace flatnet::host::jit
