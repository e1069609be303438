#include "host/formula.hpp"

#include <algorithm>
#include <span>

#include "core/basics.hpp"

namespace flatnet::host {

Formula::Formula(const expr::Program& program, const Reductions& kinds)
    : inputs(program.input_count()), outputs(program.outputs.size()), registers(inputs + outputs) {
  const std::vector<expr::Node>& nodes = program.nodes;
  const auto operands = [&](std::size_t id) {
    return std::span(nodes[id].operands).first(arity(nodes[id].op));
  };
  const auto is_reduced = [&](std::size_t output) { return output < kinds.size() && kinds[output]; };
  std::vector<std::size_t> last_use(nodes.size());
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    for (const expr::Id operand : operands(id)) last_use[operand] = id;
  }
  for (const expr::Id output : program.outputs) last_use[output] = none;
  // From here on no input is read, so a result may go straight to its output.
  std::size_t last_read = 0;
  for (std::size_t id = 0; id < nodes.size(); ++id)
    last_read = std::max(last_read, nodes[id].op == expr::Op::input ? last_use[id] : 0);

  std::vector<Register> place(nodes.size());
  std::vector<Register> free;
  const auto fresh = [&] { return static_cast<Register>(registers++); };
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const expr::Node& node = nodes[id];
    if (operands(id).empty()) {
      place[id] = node.op == expr::Op::input ? static_cast<Register>(node.index) : fresh();
      if (node.op != expr::Op::input) uniforms.push_back({node, place[id]});
      continue;
    }
    for (const expr::Id operand : operands(id)) {
      if (last_use[operand] != id || operands(operand).empty()) continue;
      free.push_back(place[operand]);
      last_use[operand] = none;
    }
    const auto output =
        static_cast<std::size_t>(std::ranges::find(program.outputs, id) - program.outputs.begin());
    if (output < outputs && !is_reduced(output) && id >= last_read)
      free.push_back(static_cast<Register>(inputs + output));
    if (free.empty()) free.push_back(fresh());
    place[id] = free.back();
    free.pop_back();
    instructions.push_back(
        {node.op, {place[node.operands[0]], place[node.operands[1]], place[node.operands[2]]}, place[id]});
  }
  for (std::size_t output = 0; output < outputs; ++output) {
    const expr::Id id = program.outputs[output];
    Register from = place[id];
    // Another output may overwrite an input before that is copied.
    if (nodes[id].op == expr::Op::input && outputs > 1 && !is_reduced(output)) {
      instructions.push_back({expr::Op::input, {from, from, from}, fresh()});
      from = instructions.back().result;
    }
    const auto to = static_cast<Register>(inputs + output);
    if (is_reduced(output)) {
      reductions.push_back({kinds[output].value_or(ir::Reduction::Kind::sum), from, output});
    } else if (from != to) {
      late_copies.push_back({expr::Op::input, {from, from, from}, to});
    }
  }
}

}  // namespace flatnet::host
