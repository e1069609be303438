#include "host/jit/tile_code.hpp"

#include <algorithm>

#include "host/jit/gradients.hpp"
#include "host/jit/products.hpp"

namespace flatnet::host::jit {
namespace {

/// Longer code for one row would come from the second-level cache, and be no faster than a call for each
/// step.
constexpr std::size_t most_row_instructions = 20000;

/// The directions of a Jacobian that are computed at once. The widest register tile has this many rows.
constexpr std::size_t directions_together = 6;

constexpr std::size_t argument_at(std::size_t offset) { return offset / sizeof(Argument); }

/// Returns where each slot starts in the scratch for a single row, and then the size of them all.
std::vector<std::size_t> row_offsets(const Plan& plan) {
  std::vector<std::size_t> offsets{0};
  for (const Slot& slot : plan.slots)
    offsets.push_back(offsets.back() + round_up(slot.width, slot_slack) + slot_slack);
  return offsets;
}

void write_copy(Kernel& kernel, Cursor from, Cursor to, std::size_t runs, std::size_t length) {
  const std::size_t lanes = kernel.target().lanes;
  kernel.repeat(runs, {from, to}, [&](const Addresses& run) {
    kernel.for_chunks(
        length, 8 * lanes, {{run[0], 1}, {run[1], 1}}, [&](const Addresses& at, std::size_t count) {
          for (std::size_t i = 0; i < count; i += lanes)
            kernel.store(length == 1 ? kernel.broadcast(at[0]) : kernel.load(at[0] + i, count - i), at[1] + i,
                         count - i);
        });
  });
}

/// Writes steps whose slots are [width][inner].
class StepWriter {
 public:
  StepWriter(Kernel& kernel, std::size_t inner)
      : kernel_(kernel),
        inner_(inner),
        scratch_(kernel.argument(argument_at(offsetof(TileArguments, scratch)))),
        weights_(kernel.argument(argument_at(offsetof(TileArguments, weights)))),
        scalars_(kernel.argument(argument_at(offsetof(TileArguments, scalars)))) {
    scratch_.padded = weights_.padded = true;
  }

  [[nodiscard]] Address scratch() const { return scratch_; }

  template <class Place>
  [[nodiscard]] StepAddresses addresses_of(const Step& step, const Place& place) const {
    StepAddresses places{.weights = weights_, .scalars = scalars_};
    for (const SlotUse use : step.in) places.in.push_back(place(use));
    for (const SlotUse use : step.out) places.out.push_back(place(use));
    return places;
  }

  void write(const Step& step, const StepAddresses& places) {
    if (const auto* map = step.as<FusedMap>()) return write_map(kernel_, *map, places, inner_);
    if (step.product() != nullptr) return write_dense_product(kernel_, in_lanes(step, places));
    const auto& piece = std::get<ir::Piece>(step.operation);
    Address to = places.out[0] + piece.to.offset * inner_;
    // Another piece may follow this one in the slot, and a whole vector would overwrite it.
    to.padded = piece.length == step.out[0].width;
    write_copy(kernel_, {places.in[0] + piece.from.offset * inner_, piece.from.stride * inner_},
               {to, piece.to.stride * inner_}, piece.runs, piece.length * inner_);
  }

  /// Returns the parts of a dense layer's product that are the same in both layouts.
  [[nodiscard]] Product dense(const Step& step, const StepAddresses& places) const {
    const FusedProduct& fused = *step.product();
    return {.depth = step.in[0].width,
            .bias = fused.bias == none ? Address{} : weights_ + fused.bias,
            .epilogue = &fused.epilogue,
            .results = places.out};
  }

 private:
  /// Returns the product for a row in each lane. Its left operand is the weights, read from the flat array.
  [[nodiscard]] Product in_lanes(const Step& step, const StepAddresses& places) const {
    const ir::Contract& contract = step.product()->contract;
    const bool is_forward = contract.role == ir::Contract::Role::forward;
    Product product = dense(step, places);
    product.rows = step.out[0].width;
    product.columns = product.right_step = product.result_row_step = inner_;
    product.left = weights_ + contract.weights;
    product.left_row_step = is_forward ? 1 : contract.geometry.filters;
    product.left_depth_step = is_forward ? contract.geometry.filters : 1;
    product.right = places.in[0];
    product.bias_by_row = true;
    for (const Address other : std::span(places.in).subspan(1))
      product.extra_inputs.push_back({other, inner_});
    return product;
  }

  Kernel& kernel_;
  std::size_t inner_;
  Address scratch_;
  Address weights_;
  Address scalars_;
};

/// Writes a whole plan for one row. Several directions of a Jacobian go through each step together, as the
/// rows of its products, so that they share the loads of the weights. Each direction has a copy of the slots.
class RowWriter {
 public:
  RowWriter(const Target& target, const Plan& plan, std::span<const void* const> packed)
      : kernel_(target),
        steps_(kernel_, 1),
        plan_(plan),
        packed_(packed),
        offsets_(row_offsets(plan)),
        repeated_(plan.slots.size()),
        inputs_(kernel_.argument(argument_at(offsetof(TileArguments, inputs)))),
        outputs_(kernel_.argument(argument_at(offsetof(TileArguments, outputs)))),
        derivatives_(kernel_.argument(argument_at(offsetof(TileArguments, derivatives)))) {}

  /// Returns null if the code would be too long.
  const Kernel* run() {
    const std::size_t repeated = plan_.first_repeated();
    std::size_t done = 0;
    for (std::size_t first = 0; first < plan_.directions; first += directions_together) {
      const Range directions{first, std::min(directions_together, plan_.directions - first)};
      for (std::size_t next = repeated; done < repeated || next < plan_.steps.size();) {
        // One row's forward pass is bound by latency, so each derivative step is placed as early as it can
        // go.
        const bool differentiates =
            next < plan_.steps.size() && is_ready(plan_.steps[next], {done, repeated - done});
        differentiates ? write(next++, directions) : write(done++, Range{0, 1});
        if (kernel_.instructions().size() > most_row_instructions) return nullptr;
      }
    }
    return &kernel_;
  }

 private:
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

  void write(std::size_t index, Range directions) {
    const Step& step = plan_.steps[index];
    const std::size_t in_place = step.place.repeated ? none : in_place_;
    for (const SlotUse use : step.out) {
      if (use.slot == in_place) in_place_ = none;
      if (step.place.repeated) repeated_[use.slot] = true;
    }
    const auto places_for = [&](std::size_t copy) {
      StepAddresses places = steps_.addresses_of(step, [&](SlotUse use) {
        return steps_.scratch() + offsets_[use.slot] + (1 + copy) * copy_stride(step, use);
      });
      for (std::size_t k = 0; k < step.in.size(); ++k) {
        if (step.in[k].slot == in_place) places.in[k] = inputs_;
      }
      return places;
    };
    if (step.product() != nullptr)
      return write_dense_product(kernel_, product_of(index, places_for(0), directions.count));
    for (std::size_t copy = 0; copy < directions.count; ++copy)
      write(index, places_for(copy), directions.start + copy);
  }

  Product product_of(std::size_t index, const StepAddresses& places, std::size_t rows) {
    const Step& step = plan_.steps[index];
    Product product = steps_.dense(step, places);
    product.rows = rows;
    product.columns = step.out[0].width;
    product.any_order = plan_.goal.has_single_rows();
    product.left = places.in[0];
    product.left_row_step = copy_stride(step, step.in[0]);
    product.right = kernel_.fixed(packed_[index]);
    product.packed_depth = product.depth;
    product.result_row_step = offsets_.back();
    for (std::size_t k = 1; k < step.in.size(); ++k)
      product.extra_inputs.push_back({places.in[k], copy_stride(step, step.in[k])});
    return product;
  }

  void write(std::size_t index, const StepAddresses& places, std::size_t direction) {
    const Step& step = plan_.steps[index];
    if (const auto* load = step.as<ir::Load>()) {
      if (load->port == ir::Load::Port::direction)
        return write_direction(places.out[0], step.out[0].width, direction);
      if (can_read_in_place(index)) {
        in_place_ = step.out[0].slot;
        return;
      }
      return write_copy(kernel_, {inputs_}, {places.out[0]}, 1, step.out[0].width);
    }
    const auto* const store = step.as<ir::Store>();
    if (store == nullptr) return steps_.write(step, places);
    const std::size_t width = step.in[0].width;
    const Address to =
        store->port == ir::Store::Port::outputs ? outputs_ : derivatives_ + direction * store->to.offset;
    if (store->to.stride == 1) return write_copy(kernel_, {places.in[0]}, {to}, 1, width);
    kernel_.for_chunks(width, 8, {{places.in[0], 1}, {to, store->to.stride}},
                       [&](const Addresses& at, std::size_t count) {
                         for (std::size_t i = 0; i < count; ++i)
                           kernel_.store(kernel_.broadcast(at[0] + i), at[1] + i * store->to.stride, 1);
                       });
  }

  /// Whether steps may read the caller's inputs directly, in place of a copy. The outputs may overlap the
  /// inputs, so no such read may follow a store.
  [[nodiscard]] bool can_read_in_place(std::size_t load) const {
    const std::size_t slot = plan_.steps[load].out[0].slot;
    bool stored = false;
    for (const Step& step : std::span(plan_.steps).subspan(load + 1)) {
      stored = stored || step.as<ir::Store>() != nullptr;
      if (stored && std::ranges::count(step.in, slot, &SlotUse::slot) > 0) return false;
      if (std::ranges::count(step.out, slot, &SlotUse::slot) > 0) break;
    }
    return true;
  }

  void write_direction(Address to, std::size_t width, std::size_t direction) {
    const Id zero = kernel_.trace().constant(0);
    for (std::size_t i = 0; i < width; i += kernel_.target().lanes) kernel_.store(zero, to + i);
    to.padded = false;
    kernel_.store(kernel_.trace().constant(1), to + direction, 1);
  }

  Kernel kernel_;
  StepWriter steps_;
  const Plan& plan_;
  std::span<const void* const> packed_;
  std::vector<std::size_t> offsets_;  ///< See `row_offsets`.
  std::vector<bool> repeated_;        ///< For each slot, whether a repeated step has written it.
  Address inputs_;
  Address outputs_;
  Address derivatives_;
  std::size_t in_place_ = none;  ///< The slot that the caller's inputs stand in for.
};

}  // namespace

std::optional<Target> target_for(const Plan& plan) {
  constexpr std::size_t most = std::size_t{1} << 26;
  const std::size_t tile = plan.path() == Path::fused ? plan.tile().elements : 0;
  const bool fits_offsets =
      plan.weight_count() <= most && tile <= most / (1 + directions_together) &&
      std::ranges::all_of(plan.steps, [](const Step& step) { return step.widest_row() <= most / 16; });
  return fits_offsets ? host_target(plan.type()) : std::nullopt;
}

bool can_write_step(const Step& step, std::size_t inner) {
  if (const auto* map = step.as<FusedMap>()) return can_write_map(*map, inner);
  if (step.adds_to_gradient()) return inner > 1;
  if (step.product() == nullptr) return step.as<ir::Piece>() != nullptr && !step.is_timed();
  return !step.slides() && math::is_traceable(step.product()->epilogue);
}

std::size_t add_lane_steps(Module& module, std::span<const Step> steps,
                           std::span<const std::size_t> first_units, std::size_t tile_lanes) {
  Kernel kernel(module.target());
  StepWriter writer(kernel, tile_lanes);
  const auto place = [&](SlotUse use) { return writer.scratch() + first_units[use.slot] * tile_lanes; };
  const GradientAddresses sums{kernel.argument(argument_at(offsetof(TileArguments, gradient))),
                               place({first_units.size() - 1}),
                               kernel.argument(argument_at(offsetof(TileArguments, row_mask))),
                               argument_at(offsetof(TileArguments, rows))};
  for (const Step& step : steps) {
    const StepAddresses places = writer.addresses_of(step, place);
    step.adds_to_gradient() ? write_gradient(kernel, step, places.in, sums, tile_lanes)
                            : writer.write(step, places);
  }
  return module.add(kernel);
}

std::size_t row_scratch_elements(const Plan& plan) {
  const Purpose purpose = plan.goal.purpose();
  const auto can_write = [](const Step& step) {
    return can_write_step(step, 1) || step.as<ir::Load>() || step.as<ir::Store>();
  };
  if ((purpose != Purpose::outputs && purpose != Purpose::jacobian) || plan.goal.members > 1 ||
      plan.target_width > 0 || plan.has_loops() || plan.goal.sparse ||
      !std::ranges::all_of(plan.steps, can_write))
    return 0;
  const std::size_t copies =
      purpose == Purpose::jacobian ? std::min(plan.directions, directions_together) : 0;
  return (1 + copies) * row_offsets(plan).back();
}

std::size_t add_row(Module& module, const Plan& plan, std::span<const void* const> packed) {
  RowWriter writer(module.target(), plan, packed);
  const Kernel* const kernel = writer.run();
  return kernel == nullptr ? none : module.add(*kernel);
}

}  // namespace flatnet::host::jit
