#include "host/jit/step_writer.hpp"

namespace flatnet::host::jit {
namespace {

Address padded_argument(Kernel& kernel, std::size_t offset) {
  return {.pointer = kernel.argument(argument_at(offset)).pointer, .padded = true};
}

Addresses slots_in(Address scratch, std::span<const std::size_t> offsets, std::size_t inner) {
  Addresses slots;
  for (const std::size_t offset : offsets) slots.push_back(scratch + offset * inner);
  return slots;
}

}  // namespace

StepWriter::StepWriter(Kernel& kernel, std::span<const std::size_t> offsets, std::size_t inner)
    : kernel_(kernel),
      inner_(inner),
      scratch_(padded_argument(kernel, offsetof(TileArguments, scratch))),
      weights_(padded_argument(kernel, offsetof(TileArguments, weights))),
      scalars_(kernel.argument(argument_at(offsetof(TileArguments, scalars)))),
      views_(kernel, slots_in(scratch_, offsets, inner), inner) {}

StepAddresses StepWriter::prepare(const Step& step, bool one_piece) {
  for (const SlotUse use : step.out) views_.before_writing(use.slot);
  StepAddresses places = no_slots();
  for (const SlotUse use : step.in)
    places.in.push_back(one_piece || !places.in.empty() ? views_.whole(use) : Address{});
  for (const SlotUse use : step.out) places.out.push_back(views_.own_place(use));
  return places;
}

void StepWriter::finish(const Step& step) {
  for (const SlotUse use : step.in) {
    if (use.last) views_.drop(use.slot);
  }
  if (step.as<ir::Piece>() || step.as<ir::Delay>() || step.as<ir::Load>()) return;
  for (const SlotUse use : step.out) views_.drop(use.slot);
}

void StepWriter::write(const Step& step) {
  if (const auto* piece = step.as<ir::Piece>()) {
    write_piece(step, *piece);
  } else if (const auto* delay = step.as<ir::Delay>()) {
    write_delay(step, *delay);
  } else {
    write(step, prepare(step));
  }
  finish(step);
}

void StepWriter::write(const Step& step, const StepAddresses& places) {
  if (const auto* map = step.as<FusedMap>()) return write_map(kernel_, *map, places, inner_);
  const auto& piece = std::get<ir::Piece>(step.operation);
  Address to = places.out[0] + piece.to.offset * inner_;
  // Another piece may follow this one in the slot, and a whole vector would overwrite it.
  to.padded = piece.length == step.out[0].width;
  write_copy(kernel_, {places.in[0] + piece.from.offset * inner_, piece.from.stride * inner_},
             {to, piece.to.stride * inner_}, piece.runs, piece.length * inner_);
}

Address StepWriter::at_this_time(SlotUse sequence, ir::Runs run) const {
  return moving_scratch_.at(run.per_step) + static_cast<std::size_t>(views_.own_place(sequence).offset) +
         run.offset * inner_;
}

void StepWriter::write_piece(const Step& step, const ir::Piece& piece) {
  const SlotUse from = step.in[0];
  const SlotUse to = step.out[0];
  if (piece.runs > 1) {
    views_.make_copies(to.slot);
    return write(step, prepare(step));
  }
  views_.before_writing(to.slot);
  if (piece.to.per_step > 0) return views_.copy(from, {at_this_time(to, piece.to), inner_});
  if (piece.from.per_step == 0)
    return views_.note_copy(from, {piece.from.offset, piece.length}, to, piece.to.offset);
  views_.note_copy({at_this_time(from, piece.from), inner_, piece.length}, from.slot, to, piece.to.offset);
}

void StepWriter::write_delay(const Step& step, const ir::Delay& delay) {
  if (past_.pointer == none) past_ = kernel_.argument(argument_at(offsetof(TileArguments, past)));
  const Address present = past_ + delay.present;
  views_.before_writing(step.out[0].slot);
  if (delay.remembers) views_.copy(step.in[0], {present, delay.pitch});
  views_.note_copy({present - delay.lag, delay.pitch, step.out[0].width}, none, step.out[0], 0);
}

Product StepWriter::dense(const Step& step, const StepAddresses& places) const {
  const FusedProduct& fused = *step.product();
  return {.depth = step.in[0].width,
          .segments = places.in[0].pointer == none ? views_.segments(step.in[0]) : std::vector<Segment>(),
          .bias = fused.bias == none ? Address{} : weights_ + fused.bias,
          .epilogue = &fused.epilogue,
          .results = places.out};
}

void StepWriter::loop(std::span<const Step> steps, const std::function<void()>& body) {
  const auto& loop = steps[0].place.loop;
  moving_scratch_.clear();
  for (const Step& step : steps) {
    if (step.is_timed())
      moving_scratch_[step.as<ir::Piece>()->from.per_step + step.as<ir::Piece>()->to.per_step];
  }
  Cursors cursors;
  for (const auto& [width, unused] : moving_scratch_) {
    const std::size_t size = width * inner_;
    // Unsigned arithmetic wraps around, so the second step is one backwards.
    cursors.push_back({scratch_ + loop.time_of(0) * size, loop.backward ? 0 - size : size});
  }
  // Every iteration must find the values in the same places.
  views_.make_all_copies();
  kernel_.repeat(loop.steps, cursors, [&](const Addresses& at) {
    for (const Address* next = at.data(); auto& [width, address] : moving_scratch_) address = *next++;
    body();
    views_.make_all_copies();
  });
}

}  // namespace flatnet::host::jit
