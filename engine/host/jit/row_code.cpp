#include "host/jit/row_code.hpp"

#include <algorithm>
#include <memory>

#include "host/jit/step_writer.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet::host::jit {
namespace {

/// Longer code for one row would come from the second-level cache, and be no faster than a call for each
/// step.
constexpr std::size_t most_row_instructions = 20000;

/// A call of a portable kernel counts as so many instructions.
constexpr std::size_t call_out_instructions = 16;

bool has_row_code(const Plan& plan, const Step& step) {
  if (can_write_step(step, 1) || step.as<ir::Load>() || step.as<ir::Store>()) return true;
  if (plan.goal.purpose() != Purpose::outputs || !plan.has_cached_sequences()) return false;
  if (step.product() != nullptr) return math::is_traceable(step.product()->epilogue);
  const bool counts = step.as<ir::Constant>() && step.as<ir::Constant>()->values.empty();
  return counts || step.as<ir::MatMul>() || step.as<ir::Transpose>();
}

/// Returns where each slot starts in the scratch for a single row, and then the size of them all.
std::vector<std::size_t> row_offsets(const Plan& plan) {
  std::vector<std::size_t> offsets{0};
  for (const Slot& slot : plan.slots)
    offsets.push_back(offsets.back() + round_up(slot.width, slot_slack) + slot_slack);
  return offsets;
}

/// Writes a whole plan for one row. Several directions of a Jacobian go through each step together, as the
/// rows of its products, so that they share the loads of the weights. Each direction has a copy of the slots.
class RowWriter {
 public:
  RowWriter(Module& module, const Plan& plan, std::span<const void* const> packed)
      : module_(module),
        plan_(plan),
        packed_(packed),
        offsets_(row_offsets(plan)),
        repeated_(plan.slots.size()) {
    begin_kernel();
  }

  /// Returns nothing if the code would be too long.
  std::vector<RowPiece> run() {
    plan_.first_repeated() == plan_.steps.size() ? write_sections() : write_with_jacobian();
    if (is_too_long()) return {};
    pieces_.push_back({module_.add(*kernel_)});
    return pieces_;
  }

 private:
  [[nodiscard]] bool is_too_long() const {
    return earlier_instructions_ + kernel_->instructions().size() > most_row_instructions;
  }

  void begin_kernel() {
    kernel_ = std::make_unique<Kernel>(module_.target());
    steps_ = std::make_unique<StepWriter>(*kernel_, offsets_, 1);
    inputs_ = kernel_->argument(argument_at(offsetof(TileArguments, inputs)));
    outputs_ = kernel_->argument(argument_at(offsetof(TileArguments, outputs)));
    derivatives_ = kernel_->argument(argument_at(offsetof(TileArguments, derivatives)));
  }

  /// Ends the kernel, and leaves a step to the portable kernels for each of `copies` directions.
  void call_out(std::size_t index, std::size_t copies) {
    steps_->views().make_all_copies();
    earlier_instructions_ += kernel_->instructions().size() + call_out_instructions * copies;
    const std::size_t kernel = kernel_->instructions().empty() ? none : module_.add(*kernel_);
    for (std::size_t copy = 0; copy < copies; ++copy) {
      RowPiece& piece = pieces_.emplace_back(RowPiece{copy == 0 ? kernel : none, index});
      for (const SlotUse use : plan_.steps[index].slots())
        piece.places.push_back(offsets_[use.slot] + (1 + copy) * copy_stride(plan_.steps[index], use));
    }
    begin_kernel();
  }

  void write_sections() {
    for (const Range section : plan_.sections) {
      const auto write_steps = [&] {
        for (std::size_t k = 0; k < section.count && !is_too_long(); ++k) write_forward(section.start + k);
      };
      const std::span steps = std::span(plan_.steps).subspan(section.start, section.count);
      steps[0].place.loop.steps > 0 ? steps_->loop(steps, write_steps) : write_steps();
    }
  }

  void write_with_jacobian() {
    const std::size_t repeated = plan_.first_repeated();
    std::size_t done = 0;
    for (std::size_t first = 0; first < plan_.directions; first += directions_together) {
      const Range directions{first, std::min(directions_together, plan_.directions - first)};
      for (std::size_t next = repeated; (done < repeated || next < plan_.steps.size()) && !is_too_long();) {
        // One row's forward pass is bound by latency, so each derivative step is placed as early as it can
        // go.
        const bool differentiates =
            next < plan_.steps.size() && is_ready(plan_.steps[next], {done, repeated - done});
        differentiates ? write_repeated(next++, directions) : write_forward(done++);
      }
    }
  }

  /// Whether a repeated step may run before `others`, the forward steps that have not been written yet.
  [[nodiscard]] bool is_ready(const Step& step, Range others) const {
    // The caller's Jacobian may overlap inputs that those steps have yet to read.
    if (step.as<ir::Store>()) return others.count == 0;
    const auto is_awaited = [&](SlotUse use) {
      return !repeated_[use.slot] && std::ranges::count(step.in, use.slot, &SlotUse::slot) > 0;
    };
    return std::ranges::none_of(
        std::span(plan_.steps).subspan(others.start, others.count),
        [&](const Step& other) { return std::ranges::any_of(other.out, is_awaited); });
  }

  /// Returns the distance between two directions' copies of a slot, or 0 if they all share the forward
  /// pass's.
  [[nodiscard]] std::size_t copy_stride(const Step& step, SlotUse use) const {
    return step.place.repeated && repeated_[use.slot] ? offsets_.back() : 0;
  }

  void write_forward(std::size_t index) {
    const Step& step = plan_.steps[index];
    if (!has_row_code(plan_, step)) return call_out(index, 1);
    SlotViews& views = steps_->views();
    if (step.slides()) {
      write_pointwise(index);
    } else if (step.product() != nullptr) {
      write_dense_product(*kernel_, product_of(index, steps_->prepare(step, false), 1));
    } else if (const auto* matrices = step.as<ir::MatMul>()) {
      write_matrices(*matrices, steps_->prepare(step));
    } else if (const auto* shape = step.as<ir::Transpose>()) {
      const StepAddresses places = steps_->prepare(step);
      write_transpose(*kernel_, {places.in[0], shape->length}, {places.out[0], shape->outer}, shape->outer,
                      shape->length);
    } else if (step.as<ir::Constant>()) {
      write_counting(steps_->prepare(step).out[0], step.out[0].width);
    } else if (step.as<ir::Load>()) {
      views.before_writing(step.out[0].slot);
      views.note_copy({inputs_, 1, step.out[0].width}, SlotViews::callers_inputs, step.out[0], 0);
    } else if (step.as<ir::Store>()) {
      // The outputs may overlap the inputs.
      views.before_writing(SlotViews::callers_inputs);
      views.copy(step.in[0], {outputs_});
    } else {
      return steps_->write(step);
    }
    steps_->finish(step);
  }

  /// Each pixel, or each step of a whole sequence, is a row of the product.
  void write_pointwise(std::size_t index) {
    const Step& step = plan_.steps[index];
    const Geometry& geometry = step.product()->contract.geometry;
    Product product = product_of(index, steps_->prepare(step), geometry.output().pixels());
    product.depth = product.packed_depth = product.left_row_step = geometry.channels;
    product.columns = product.result_row_step = geometry.filters;
    for (Address& result : product.results) result.padded = false;
    write_product(*kernel_, product);
  }

  void write_matrices(const ir::MatMul& matrices, StepAddresses places) {
    places.out[0].padded = false;
    const Cursors by_batch{{places.in[0], matrices.left.batch},
                           {places.in[1], matrices.right.batch},
                           {places.out[0], matrices.result.batch}};
    kernel_->repeat(matrices.batches, by_batch, [&](const Addresses& at) {
      write_dense_product(*kernel_, {.rows = matrices.rows,
                                     .columns = matrices.columns,
                                     .depth = matrices.depth,
                                     .left = at[0],
                                     .left_row_step = matrices.left.row,
                                     .left_depth_step = matrices.left.column,
                                     .right = at[1],
                                     .right_step = matrices.right.row,
                                     .results = {at[2]},
                                     .result_row_step = matrices.result.row});
    });
  }

  /// Fills a slot with 0, 1, 2 and so on.
  void write_counting(Address to, std::size_t width) {
    const math::Traced first = kernel_->traced(kernel_->lane_numbers());
    for (std::size_t i = 0; i < width; i += kernel_->target().lanes)
      kernel_->store((first + static_cast<double>(i)).id(kernel_->trace()), to + i, width - i);
  }

  void write_repeated(std::size_t index, Range directions) {
    const Step& step = plan_.steps[index];
    for (const SlotUse use : step.in) {
      if (!repeated_[use.slot]) steps_->views().make_copies(use.slot);
    }
    for (const SlotUse use : step.out) repeated_[use.slot] = true;
    if (!has_row_code(plan_, step)) return call_out(index, directions.count);
    const auto places_for = [&](std::size_t copy) {
      const auto place = [&](SlotUse use) {
        return steps_->views().own_place(use) + (1 + copy) * copy_stride(step, use);
      };
      StepAddresses places = steps_->no_slots();
      std::ranges::transform(step.in, std::back_inserter(places.in), place);
      std::ranges::transform(step.out, std::back_inserter(places.out), place);
      return places;
    };
    if (step.product() != nullptr)
      return write_dense_product(*kernel_, product_of(index, places_for(0), directions.count));
    for (std::size_t copy = 0; copy < directions.count; ++copy)
      write_for_direction(step, places_for(copy), directions.start + copy);
  }

  Product product_of(std::size_t index, const StepAddresses& places, std::size_t rows) {
    const Step& step = plan_.steps[index];
    Product product = steps_->dense(step, places);
    product.rows = rows;
    product.columns = step.out[0].width;
    product.any_order = plan_.goal.has_single_rows();
    product.left = places.in[0];
    product.left_row_step = copy_stride(step, step.in[0]);
    product.right = kernel_->fixed(packed_[index]);
    product.packed_depth = product.depth;
    product.result_row_step = offsets_.back();
    for (std::size_t k = 1; k < step.in.size(); ++k)
      product.extra_inputs.push_back({places.in[k], copy_stride(step, step.in[k])});
    return product;
  }

  void write_for_direction(const Step& step, const StepAddresses& places, std::size_t direction) {
    if (step.as<ir::Load>()) return write_direction(places.out[0], step.out[0].width, direction);
    const auto* const store = step.as<ir::Store>();
    if (store == nullptr) return steps_->write(step, places);
    // The Jacobian may overlap the inputs too.
    steps_->views().before_writing(SlotViews::callers_inputs);
    const std::size_t width = step.in[0].width;
    const Address to = derivatives_ + direction * store->to.offset;
    store->to.stride == 1 ? write_copy(*kernel_, {places.in[0]}, {to}, 1, width)
                          : write_copy(*kernel_, {places.in[0], 1}, {to, store->to.stride}, width, 1);
  }

  void write_direction(Address to, std::size_t width, std::size_t direction) {
    const Id zero = kernel_->trace().constant(0);
    for (std::size_t i = 0; i < width; i += kernel_->target().lanes) kernel_->store(zero, to + i);
    to.padded = false;
    kernel_->store(kernel_->trace().constant(1), to + direction, 1);
  }

  Module& module_;
  const Plan& plan_;
  std::span<const void* const> packed_;
  std::vector<std::size_t> offsets_;  ///< See `row_offsets`.
  std::unique_ptr<Kernel> kernel_;
  std::unique_ptr<StepWriter> steps_;
  std::vector<RowPiece> pieces_;
  std::size_t earlier_instructions_ = 0;
  std::vector<bool> repeated_;  ///< For each slot, whether a repeated step has written it.
  Address inputs_;
  Address outputs_;
  Address derivatives_;
};

}  // namespace

std::size_t row_scratch_elements(const Plan& plan) {
  const Purpose purpose = plan.goal.purpose();
  // A kernel cannot end within a loop, and a convolution would gain nothing from one.
  const bool is_on_sequences = plan.has_cached_sequences();
  const auto can_write = [&](const Step& step) {
    const bool is_plain =
        !step.slides() && !step.as<ir::Mask>() && step.place.loop.steps == 0 && !is_on_sequences;
    return is_plain || has_row_code(plan, step);
  };
  if ((purpose != Purpose::outputs && purpose != Purpose::jacobian) || plan.goal.members > 1 ||
      plan.target_width > 0 || (plan.has_loops() && purpose == Purpose::jacobian) || plan.goal.sparse ||
      !std::ranges::all_of(plan.steps, can_write))
    return 0;
  // The portable kernels leave out the weights of a ReLU's zeros, and other threads may help them.
  const auto rectifies = [](const Step& step) {
    return step.product() != nullptr && step.product()->epilogue.is(expr::Op::relu);
  };
  if (purpose == Purpose::outputs && !plan.has_loops() &&
      (std::ranges::any_of(plan.steps, rectifies)
           ? plan.dense_product_bytes() >= thresholds::cached_weight_bytes
           : plan.as<CpuTile>()->shared_rows > 0 && !plan.goal.has_single_rows()))
    return 0;
  const std::size_t copies =
      purpose == Purpose::jacobian ? std::min(plan.directions, directions_together) : 0;
  return (1 + copies) * row_offsets(plan).back();
}

std::vector<RowPiece> add_row(Module& module, const Plan& plan, std::span<const void* const> packed) {
  return RowWriter(module, plan, packed).run();
}

}  // namespace flatnet::host::jit
