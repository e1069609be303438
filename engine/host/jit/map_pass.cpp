#include "host/jit/map_pass.hpp"

namespace flatnet::host::jit {
namespace {

/// The indexes of a kernel's arguments.
enum MapArgument : std::uint8_t { map_iterations, map_weights, map_scalars, first_map_slot };

std::size_t add_loop(Module& module, const FusedMap& map) {
  Kernel kernel(module.target());
  const std::size_t inputs = map.broadcast.size();
  Cursors slots;
  for (std::size_t k = 0; k < inputs + map.reductions.size(); ++k) {
    const bool per_slice = k < inputs ? map.broadcast[k] : map.reductions[k - inputs].has_value();
    slots.push_back({kernel.argument(first_map_slot + k), per_slice ? map.axis.count() : map.axis.size()});
  }
  StepAddresses places{.weights = kernel.argument(map_weights), .scalars = kernel.argument(map_scalars)};
  kernel.repeat_by_argument(map_iterations, slots, [&](const Addresses& at) {
    const auto first_result = at.begin() + static_cast<std::ptrdiff_t>(inputs);
    places.in.assign(at.begin(), first_result);
    places.out.assign(first_result, at.end());
    write_map(kernel, map, places, 1);
  });
  return module.add(kernel);
}

}  // namespace

std::optional<MapPass> MapPass::add_to(Module& module, const FusedMap& map) {
  if (module.is_full() || !can_write_map(map, 1)) return std::nullopt;
  MapPass pass;
  pass.module_ = &module;
  pass.row_elements_ = is_elementwise(map) ? map.axis.size() : 1;
  pass.inputs_ = map.broadcast.size();
  pass.results_ = map.reductions.size();
  if (!is_elementwise(map)) {
    pass.loops_[0].entry = add_loop(module, map);
    return pass;
  }
  const std::size_t lanes = module.target().lanes;
  const std::array<std::size_t, 3> chunks{vectors_in_flight(module.target()) * lanes, lanes, 1};
  FusedMap chunk = map;
  for (std::size_t k = 0; k < chunks.size() && (k == 0 || pass.row_elements_ % chunks.at(k - 1) != 0); ++k) {
    chunk.axis = {chunks.at(k)};
    pass.loops_.at(k) = {add_loop(module, chunk), chunks.at(k)};
  }
  return pass;
}

template <class T>
void MapPass::run(const StepRows<T>& rows, const T* first_input) const {
  const std::array<T, 2> scalars = rows.scalars();
  std::array<Argument, first_map_slot + 2 * most_operands> arguments;
  arguments[map_weights].pointer = rows.weights;
  arguments[map_scalars].pointer = scalars.data();
  const std::size_t total = rows.rows * row_elements_;
  for (std::size_t k = 0, done = 0; done < total; ++k) {
    const std::size_t iterations = (total - done) / loops_[k].elements;
    if (iterations == 0) continue;
    arguments[map_iterations].iterations = iterations;
    Argument* slot = &arguments[first_map_slot];
    for (std::size_t i = 0; i < inputs_; ++i) (slot++)->pointer = (i == 0 ? first_input : rows.in[i]) + done;
    for (std::size_t i = 0; i < results_; ++i) (slot++)->pointer = rows.out[i] + done;
    module_->call(loops_[k].entry, arguments.data());
    done += iterations * loops_[k].elements;
  }
}

template void MapPass::run(const StepRows<float>&, const float*) const;
template void MapPass::run(const StepRows<double>&, const double*) const;

}  // namespace flatnet::host::jit
