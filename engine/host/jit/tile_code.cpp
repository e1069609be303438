#include "host/jit/tile_code.hpp"

#include <algorithm>

#include "host/jit/gradients.hpp"
#include "host/jit/row_code.hpp"
#include "host/jit/step_writer.hpp"

namespace flatnet::host::jit {
namespace {

/// With a row in each lane, a product's left operand is the weights, read from the flat array.
void write_lane_product(Kernel& kernel, StepWriter& writer, const Step& step, std::size_t tile_lanes) {
  const ir::Contract& contract = step.product()->contract;
  const bool is_forward = contract.role == ir::Contract::Role::forward;
  const StepAddresses places = writer.prepare(step, false);
  Product product = writer.dense(step, places);
  product.rows = step.out[0].width;
  product.columns = product.result_row_step = tile_lanes;
  product.left = places.weights + contract.weights;
  product.left_row_step = is_forward ? 1 : contract.geometry.filters;
  product.left_depth_step = is_forward ? contract.geometry.filters : 1;
  product.bias_by_row = true;
  for (const Address other : std::span(places.in).subspan(1))
    product.extra_inputs.push_back({other, tile_lanes});
  write_dense_product(kernel, product);
}

}  // namespace

std::optional<Target> target_for(const Plan& plan) {
  constexpr std::size_t most = std::size_t{1} << 26;
  const std::size_t tile = plan.path() == Path::fused ? plan.tile().elements : 0;
  const auto is_near = [](const Step& step) {
    const auto* const delay = step.as<ir::Delay>();
    return step.widest_row() <= most / 16 &&
           (delay == nullptr || delay->present + delay->pitch * step.widest_row() <= most);
  };
  // A single row's Jacobian has a copy of the tile for each direction, but no code for a loop.
  const bool fits_offsets = plan.weight_count() <= most && std::ranges::all_of(plan.steps, is_near) &&
                            tile <= most / (plan.has_loops() ? 1 : 1 + directions_together);
  return fits_offsets ? host_target(plan.type()) : std::nullopt;
}

bool can_write_step(const Step& step, std::size_t inner) {
  if (const auto* map = step.as<FusedMap>()) return can_write_map(*map, inner);
  if (step.adds_to_gradient()) return inner > 1;
  if (step.product() == nullptr) return step.as<ir::Piece>() || step.as<ir::Delay>();
  return !step.slides() && math::is_traceable(step.product()->epilogue);
}

std::size_t add_lane_steps(Module& module, std::span<const Step> steps, bool whole_loop,
                           std::span<const std::size_t> first_units, std::size_t tile_lanes) {
  Kernel kernel(module.target());
  StepWriter writer(kernel, first_units, tile_lanes);
  const GradientAddresses sums{kernel.argument(argument_at(offsetof(TileArguments, gradient))),
                               writer.views().own_place({first_units.size() - 1}),
                               kernel.argument(argument_at(offsetof(TileArguments, row_mask))),
                               argument_at(offsetof(TileArguments, rows))};
  const auto write_steps = [&] {
    for (const Step& step : steps) {
      if (step.adds_to_gradient()) {
        write_gradient(kernel, step, writer.prepare(step).in, sums, tile_lanes);
        writer.finish(step);
      } else if (step.product() != nullptr) {
        write_lane_product(kernel, writer, step, tile_lanes);
        writer.finish(step);
      } else {
        writer.write(step);
      }
    }
  };
  whole_loop ? writer.loop(steps, write_steps) : write_steps();
  writer.views().make_all_copies();
  return module.add(kernel);
}

}  // namespace flatnet::host::jit
