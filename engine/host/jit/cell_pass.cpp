#include "host/jit/cell_pass.hpp"

namespace flatnet::host::jit {
namespace {

/// The table of a call.
enum CellArgument : std::uint8_t { cell_turns, cell_weights, cell_scalars, first_cell_slot };

std::size_t add_loop(Module& module, const FusedMap& map) {
  Kernel kernel(module.target());
  const std::size_t inputs = map.broadcast.size();
  Walks slots;
  for (std::size_t k = 0; k < inputs + map.reductions.size(); ++k) {
    const bool by_line = k < inputs ? map.broadcast[k] : map.reductions[k - inputs].has_value();
    slots.push_back({kernel.argument(first_cell_slot + k), by_line ? map.axis.count() : map.axis.size()});
  }
  Places places{.weights = kernel.argument(cell_weights), .scalars = kernel.argument(cell_scalars)};
  kernel.repeat_as_told(cell_turns, slots, [&](const Addresses& at) {
    const auto first_result = at.begin() + static_cast<std::ptrdiff_t>(inputs);
    places.in.assign(at.begin(), first_result);
    places.out.assign(first_result, at.end());
    write_map(kernel, map, places, 1);
  });
  return module.add(kernel);
}

}  // namespace

std::optional<CellPass> CellPass::add_to(Module& module, const FusedMap& map) {
  if (module.is_full() || !can_write_map(map, 1)) return std::nullopt;
  CellPass pass;
  pass.module_ = &module;
  pass.row_cells_ = is_flat(map) ? map.axis.size() : 1;
  pass.inputs_ = map.broadcast.size();
  pass.results_ = map.reductions.size();
  if (!is_flat(map)) {
    pass.entries_[0].place = add_loop(module, map);
    return pass;
  }
  const std::size_t lanes = module.target().lanes;
  const std::array<std::size_t, 3> chunks{vectors_in_flight(module.target()) * lanes, lanes, 1};
  FusedMap chunk = map;
  for (std::size_t k = 0; k < chunks.size() && (k == 0 || pass.row_cells_ % chunks.at(k - 1) != 0); ++k) {
    chunk.axis = {chunks.at(k)};
    pass.entries_.at(k) = {add_loop(module, chunk), chunks.at(k)};
  }
  return pass;
}

template <class T>
void CellPass::run(const StepRows<T>& rows, const T* first_input) const {
  const std::array<T, 2> scalars = rows.scalars();
  std::array<Argument, first_cell_slot + 2 * most_operands> table;
  table[cell_weights].pointer = rows.weights;
  table[cell_scalars].pointer = scalars.data();
  const std::size_t total = rows.rows * row_cells_;
  for (std::size_t k = 0, done = 0; done < total; ++k) {
    const std::size_t turns = (total - done) / entries_[k].cells;
    if (turns == 0) continue;
    table[cell_turns].turns = turns;
    Argument* slot = &table[first_cell_slot];
    for (std::size_t i = 0; i < inputs_; ++i) (slot++)->pointer = (i == 0 ? first_input : rows.in[i]) + done;
    for (std::size_t i = 0; i < results_; ++i) (slot++)->pointer = rows.out[i] + done;
    module_->call(entries_[k].place, table.data());
    done += turns * entries_[k].cells;
  }
}

template void CellPass::run(const StepRows<float>&, const float*) const;
template void CellPass::run(const StepRows<double>&, const double*) const;

}  // namespace flatnet::host::jit
