#include "host/tiles.hpp"

#include <cstring>
#include <utility>

#include "core/basics.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet::host {
namespace {

/// The steps of one kernel are limited, which bounds how far that kernel can overfill its module.
constexpr std::size_t longest_run = 32;
constexpr std::size_t longest_loop = 256;
/// With no more weights than this, reading them again for each row costs less than a call for each step of a
/// loop.
constexpr std::size_t nearby_weight_bytes = std::size_t{64} << 10;

/// Returns the most rows of a job that is faster with units in the lanes, where the plan has a row in each
/// lane.
std::size_t most_rows_by_units(const Plan& plan, std::size_t lanes) {
  if (plan.has_loops()) return lanes / 2;
  if (plan.dense_product_bytes() >= thresholds::cached_weight_bytes)
    return std::max(plan.as<CpuTile>()->shared_rows, 2 * lanes - 1);
  // Empty lanes waste their share of the products, but the other layout has a call for each step. That call
  // takes as long as a vector of rows does with so many weights.
  constexpr std::size_t weights_of_a_call = 400;
  const std::size_t weights = std::max<std::size_t>(1, plan.dense_weight_count());
  const std::size_t empty =
      std::min(lanes - 1, ceil_div(lanes * weights_of_a_call * plan.steps.size(), weights));
  return lanes - empty;
}

/// Marks the step that loads the inputs and the steps that read them, if the loading can be left out. Copying
/// would only wait for memory, where a product works while its next rows arrive.
std::vector<bool> readers_of_inputs(const Plan& plan) {
  std::vector<bool> marks(plan.steps.size());
  const auto* const load = plan.steps[0].as<ir::Load>();
  if (load == nullptr || load->port != ir::Load::Port::inputs || plan.goal.sparse || plan.has_loops())
    return marks;
  const std::size_t slot = plan.steps[0].out[0].slot;
  for (std::size_t index = 1; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    // The caller's results may overlap the inputs.
    if (step.as<ir::Store>() && step.as<ir::Store>()->port != ir::Store::Port::losses) break;
    const auto uses = std::ranges::count(step.in, slot, &SlotUse::slot);
    if (uses == 0) continue;
    // These kernels read nothing past their first input, and never write to it.
    if (uses > 1 || step.in[0].slot != slot || (step.product() == nullptr && !step.as<ir::Transpose>()))
      break;
    marks[0] = marks[index] = true;
    if (step.in[0].last) return marks;
  }
  return std::vector<bool>(plan.steps.size());
}

}  // namespace

template <class T>
Tiles<T>::Tiles(const Plan& plan)
    : plan_(plan),
      sizes_(vector_sizes(plan.type())),
      widest_tile_(lane_tile_vectors * sizes_.lanes),
      by_units_(!plan.rows_in_lanes() || (!plan.has_gradient() && plan.goal.members == 1)),
      most_rows_by_units_(most_rows_by_units(plan, sizes_.lanes)),
      most_single_rows_(plan.has_cached_sequences() ? none
                        : plan.has_loops() && plan.weight_count() * sizeof(T) <= nearby_weight_bytes
                            ? sizes_.lanes / 2
                            : 1),
      steps_(plan, by_units_),
      first_repeated_(plan.first_repeated()),
      scratch_elements_(plan.tile().elements),
      reads_in_place_(readers_of_inputs(plan)),
      target_(jit::target_for(plan)),
      first_units_{0} {
  if (target_) scratch_elements_ = std::max(scratch_elements_, jit::row_scratch_elements(plan));
  if (!plan.rows_in_lanes()) return;
  for (const Slot& slot : plan.slots) first_units_.push_back(first_units_.back() + slot.width);
  for (const Step& step : plan.steps) {
    for (const auto* uses : {&step.in, &step.out}) {
      first_uses_.push_back(units_of_uses_.size());
      for (const SlotUse use : *uses) units_of_uses_.push_back(first_units_[use.slot]);
    }
  }
  const std::size_t units =
      first_units_.back() + round_up(std::ranges::max(plan.slots, {}, &Slot::width).width, sizes_.lanes);
  addresses_start_ = round_up(std::max(scratch_elements_, units * widest_tile_ + slot_slack), slot_slack);
  scratch_elements_ = addresses_start_ + round_up(units_of_uses_.size() * sizeof(T*) / sizeof(T), slot_slack);
  row_masks_.resize(2 * widest_tile_);
  std::memset(row_masks_.data(), 0xff, widest_tile_ * sizeof(T));
}

template <class T>
auto Tiles<T>::generate_row() const -> std::unique_ptr<RowCode> {
  auto code = std::make_unique<RowCode>();
  if (!target_ || jit::row_scratch_elements(plan_) == 0) return code;
  code->module = std::make_unique<jit::Module>(*target_);
  code->pieces = jit::add_row(*code->module, plan_, steps_.packed());
  if (!code->module->seal()) code->pieces.clear();
  return code;
}

template <class T>
auto Tiles<T>::generate_lanes(std::size_t tile_lanes) const -> std::unique_ptr<LaneCode> {
  const std::span steps(plan_.steps);
  auto code = std::make_unique<LaneCode>();
  code->runs.resize(steps.size());
  if (!target_) return code;
  code->module = std::make_unique<jit::Module>(*target_);
  jit::Module& module = *code->module;
  const auto can_write = [&](const Step& step) { return jit::can_write_step(step, tile_lanes); };
  const auto add_run = [&](std::size_t start, std::size_t end, bool whole_loop) {
    if (end == start || module.is_full()) return;
    code->runs[start] = {
        end,
        jit::add_lane_steps(module, steps.subspan(start, end - start), whole_loop, first_units_, tile_lanes),
        whole_loop};
  };
  for (const auto [first, count] : plan_.sections) {
    if (steps[first].place.loop.steps > 0 && count <= longest_loop &&
        std::ranges::all_of(steps.subspan(first, count), can_write)) {
      add_run(first, first + count, true);
      continue;
    }
    for (std::size_t start = first, end = 0; start < first + count; start = std::max(end, start + 1)) {
      // A run ends after a step that computes, since a copy at its end could not be left unmade.
      std::size_t computing = 0;
      for (end = start; end < first + count && computing < longest_run && end - start < longest_loop &&
                        can_write(steps[end]) && !steps[end].is_timed();
           ++end)
        computing += steps[end].is_plain_copy() || steps[end].template as<ir::Delay>() ? 0 : 1;
      add_run(start, end, false);
    }
  }
  if (!module.seal()) code->runs.assign(steps.size(), {});
  return code;
}

/// Returns the lanes of the widest tile in which these rows leave no vector empty.
template <class T>
std::size_t Tiles<T>::lanes_for(std::size_t rows) const {
  std::size_t lanes = widest_tile_;
  while (lanes >= rows + sizes_.lanes) lanes /= 2;
  return lanes;
}

template <class T>
void Tiles<T>::load_weights(const Matrix& weights) {
  weights_ = weights;
  if (by_units_) steps_.load_weights(weights);
}

template <class T>
void Tiles<T>::run(const Job& job, Range rows, std::size_t copy, T* scratch,
                   std::size_t shared_scratches) const {
  if (job.rows <= most_single_rows_ && !job.order && !row_code().pieces.empty()) {
    for (std::size_t row = rows.start; row < rows.start + rows.count; ++row) run_pieces(job, row, scratch);
    return;
  }
  const bool in_lanes = plan_.rows_in_lanes() && (!by_units_ || job.rows > most_rows_by_units_);
  const auto run_section = in_lanes ? &Tiles::run_in_lanes : &Tiles::run_by_units;
  StepRows<T> tile{.weights = weights_.row<T>(job.members.first),
                   .spare = scratch + first_units_.back() * widest_tile_,
                   .may_share = shared_scratches > 0,
                   .scratches = shared_scratches};
  if (job.gradient)
    tile.gradient = job.gradient.row<T>(copy) + job.members.first * plan_.member_gradient_stride();
  const auto run_sections = [&](bool repeated) {
    for (const Range section : plan_.sections) {
      if ((section.start >= first_repeated_) == repeated) (this->*run_section)(section, tile, scratch);
    }
  };
  for (std::size_t done = 0; done < rows.count; done += tile.rows) {
    const std::size_t left = rows.count - done;
    if (in_lanes) set_lanes(tile, lanes_for(left), scratch);
    tile.rows = std::min(left, in_lanes ? tile.tile_lanes : plan_.tile_rows());
    tile.first = rows.start + done;
    tile.job = &job;
    run_sections(false);
    if (first_repeated_ == plan_.steps.size()) continue;
    for (Job pass = job; pass.direction < plan_.directions; ++pass.direction) {
      tile.job = &pass;
      run_sections(true);
    }
  }
}

template <class T>
void Tiles<T>::run_pieces(const Job& job, std::size_t row, T* scratch) const {
  const RowCode& code = row_code();
  const jit::TileArguments arguments = row_arguments(job.inputs.row<T>(row), job.outputs.row<T>(row),
                                                     job.derivatives.row<T>(row), scratch, job.past);
  for (const jit::RowPiece& piece : code.pieces) {
    if (piece.kernel != none) code.module->call(piece.kernel, &arguments.scratch);
    if (piece.step == none) continue;
    StepRows<T> one{.rows = 1, .job = &job, .first = row};
    SlotPointers<T> slots;
    const std::size_t* place = piece.places.data();
    slots.point(plan_.steps[piece.step], one, [&](SlotUse /*use*/) { return scratch + *place++; });
    steps_.run(piece.step, one);
  }
}

template <class T>
void Tiles<T>::rehearse(const Job& job, T* scratch) const {
  if (row_code().pieces.size() == 1) return;
  // The kernels size their scratch as they run.
  StepRows<T> tile{.rows = 1, .job = &job};
  run_steps_by_units(0, plan_.steps.size() - (plan_.goal.purpose() == Purpose::jacobian ? 1 : 0), tile,
                     scratch);
}

template <class T>
void Tiles<T>::run_by_units(Range section, StepRows<T>& rows, T* scratch) const {
  const Loop loop = plan_.steps[section.start].place.loop;
  for (std::size_t iteration = 0; iteration < loop.iterations(); ++iteration) {
    rows.time = loop.time_of(iteration);
    run_steps_by_units(section.start, section.start + section.count, rows, scratch);
  }
}

template <class T>
void Tiles<T>::run_steps_by_units(std::size_t start, std::size_t end, StepRows<T>& rows, T* scratch) const {
  for (std::size_t run_end = 0; start < end; start = run_end) {
    run_end = std::min(end, plan_.end_of_run(start));
    const Range steps{start, run_end - start};
    const bool shares_rows = rows.may_share && plan_.steps[start].place.by_row && rows.scratches > 1;
    in_parallel(shares_rows ? rows.scratches : 1, [&](Share share) {
      run_together(steps, share.of(rows.rows), rows, scratch, scratch + share.index * scratch_elements_);
    });
  }
}

template <class T>
void Tiles<T>::run_together(Range steps, Range some_rows, StepRows<T> rows, T* scratch, T* own) const {
  const Job& job = *rows.job;
  const bool by_row = plan_.steps[steps.start].place.by_row;
  const bool shares = rows.may_share && !by_row && shares_steps();
  const bool has_plain_inputs = !job.order && job.inputs.stride == job.inputs.columns;
  const std::size_t first = rows.first;
  SlotPointers<T> slots;
  rows.rows = by_row ? 1 : some_rows.count;
  for (std::size_t row = some_rows.start; row < some_rows.start + some_rows.count; row += rows.rows) {
    const auto place = [&](SlotUse use) {
      const Slot& slot = plan_.slots[use.slot];
      return slot.one_row ? own + slot.offset : scratch + slot.offset + row * use.width;
    };
    rows.first = first + row;
    for (std::size_t index = steps.start; index < steps.start + steps.count; ++index) {
      slots.point(plan_.steps[index], rows, place);
      if (has_plain_inputs && reads_in_place_[index]) {
        if (index == 0) continue;
        slots.replace_first(job.inputs.row<T>(rows.first));
      }
      rows.reads_inputs = has_plain_inputs && reads_in_place_[index];
      shares ? steps_.run_shared(index, rows) : steps_.run(index, rows);
    }
  }
}

// A narrow tile takes so little time that its slots' addresses are worth keeping for the next tile.
template <class T>
void Tiles<T>::set_lanes(StepRows<T>& rows, std::size_t lanes, T* scratch) const {
  if (std::exchange(rows.tile_lanes, lanes) == lanes) return;
  std::ranges::transform(units_of_uses_, addresses(scratch),
                         [&](std::size_t unit) { return scratch + unit * lanes; });
}

template <class T>
void Tiles<T>::run_in_lanes(Range section, StepRows<T>& rows, T* scratch) const {
  const std::array<T, 2> scalars = rows.scalars();
  const T* const past = static_cast<const T*>(rows.job->past);
  const jit::TileArguments arguments{{scratch},
                                     {rows.weights},
                                     {past == nullptr ? nullptr : past + rows.first},
                                     {scalars.data()},
                                     {rows.gradient},
                                     {.iterations = rows.rows},
                                     {row_masks_.data() + widest_tile_ - rows.rows}};
  const auto width =
      static_cast<std::size_t>(std::countr_zero(rows.tile_lanes) - std::countr_zero(sizes_.lanes));
  const LaneCode& code = lane_code_[width].get([&] { return generate_lanes(rows.tile_lanes); });
  if (const auto& run = code.runs[section.start]; run.whole_loop)
    return code.module->call(run.kernel, &arguments.scratch);
  const Loop loop = plan_.steps[section.start].place.loop;
  for (std::size_t iteration = 0; iteration < loop.iterations(); ++iteration) {
    rows.time = loop.time_of(iteration);
    for (std::size_t index = section.start; index < section.start + section.count; ++index) {
      if (const auto& run = code.runs[index]; run.kernel != none) {
        code.module->call(run.kernel, &arguments.scratch);
        index = run.end - 1;
        continue;
      }
      rows.in = addresses(scratch) + first_uses_[2 * index];
      rows.out = addresses(scratch) + first_uses_[2 * index + 1];
      steps_.run(index, rows);
    }
  }
}

template class Tiles<float>;
template class Tiles<double>;

}  // namespace flatnet::host
