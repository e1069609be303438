#include "host/formula.hpp"

#include <algorithm>
#include <span>

namespace flatnet::host {
namespace {

using expr::Op;
using Register = Formula::Register;

/// Gives each node of a program a register, and frees the register after the node's last reader.
class Assembler {
 public:
  Assembler(const FusedMap& map, Formula& formula)
      : map_(map),
        nodes_(map.program.nodes),
        results_(map.program.outputs),
        formula_(formula),
        readers_(nodes_.size()),
        last_use_(nodes_.size()),
        in_sum_(nodes_.size()),
        place_(nodes_.size()) {}

  void run() {
    find_uses();
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      if (in_sum_[id]) continue;
      const expr::Node& node = nodes_[id];
      if (node.op == Op::input) {
        place_[id] = static_cast<Register>(node.index);
      } else if (operands(id).empty()) {
        formula_.uniforms.push_back({node, place_[id] = fresh()});
      } else {
        add_pass(id);
      }
    }
    for (std::size_t output = 0; output < results_.size(); ++output) deliver(output);
  }

 private:
  [[nodiscard]] std::span<const expr::Id> operands(std::size_t id) const {
    return std::span(nodes_[id].operands).first(arity(nodes_[id].op));
  }
  [[nodiscard]] bool is_reduced(std::size_t output) const {
    return output < map_.reductions.size() && map_.reductions[output];
  }
  Register fresh() { return static_cast<Register>(formula_.registers++); }

  [[nodiscard]] bool is_slot(const expr::Node& node) const {
    return node.op == Op::input && (map_.parameters.empty() || node.index < map_.broadcast.size());
  }

  void find_uses() {
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      for (const expr::Id operand : operands(id)) {
        last_use_[operand] = id;
        ++readers_[operand];
      }
    }
    for (const expr::Id id : results_) ++readers_[id];
    for (std::size_t output = 0; output < results_.size(); ++output) {
      const expr::Id id = results_[output];
      // A sum that multiplies its own factors reads them last of all. If one were an input, no other result
      // could go straight to its output.
      const auto can_wait = [&](expr::Id each) {
        return results_.size() == 1 || nodes_[each].op != Op::input;
      };
      in_sum_[id] = is_reduced(output) && map_.reductions[output] == ir::Reduction::Kind::sum &&
                    nodes_[id].op == Op::multiply && readers_[id] == 1 &&
                    std::ranges::all_of(operands(id), can_wait);
      last_use_[id] = none;
      for (const expr::Id operand : operands(id).first(in_sum_[id] ? 2 : 0)) last_use_[operand] = none;
    }
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      if (is_slot(nodes_[id])) last_read_ = std::max(last_read_, last_use_[id]);
    }
  }

  Register register_for(std::size_t id) {
    for (const expr::Id operand : operands(id)) {
      if (last_use_[operand] != id || operands(operand).empty()) continue;
      free_.push_back(place_[operand]);
      last_use_[operand] = none;
    }
    // An output may be an input's memory, so a result goes straight there only after the last read.
    const auto output = static_cast<std::size_t>(std::ranges::find(results_, id) - results_.begin());
    if (output < results_.size() && !is_reduced(output) && id >= last_read_)
      return static_cast<Register>(formula_.inputs + output);
    if (free_.empty()) return fresh();
    const Register spare = free_.back();
    free_.pop_back();
    return spare;
  }

  void add_pass(std::size_t id) {
    Formula::Instruction pass{nodes_[id].op, {}, place_[id] = register_for(id)};
    std::ranges::transform(operands(id), pass.operands.begin(), [&](expr::Id each) { return place_[each]; });
    formula_.instructions.push_back(pass);
  }

  void deliver(std::size_t output) {
    const expr::Id id = results_[output];
    if (is_reduced(output)) {
      const ir::Reduction::Kind kind = map_.reductions[output].value_or(ir::Reduction::Kind::sum);
      formula_.reductions.push_back({kind, place_[in_sum_[id] ? operands(id)[0] : id], std::nullopt, output});
      if (in_sum_[id]) formula_.reductions.back().factor = place_[operands(id)[1]];
      return;
    }
    Register from = place_[id];
    // Another output may overwrite an input before that is copied.
    if (nodes_[id].op == Op::input && results_.size() > 1) {
      formula_.instructions.push_back({Op::input, {from}, fresh()});
      from = formula_.instructions.back().result;
    }
    const auto to = static_cast<Register>(formula_.inputs + output);
    if (from != to) formula_.late_copies.push_back({Op::input, {from}, to});
  }

  const FusedMap& map_;
  const std::vector<expr::Node>& nodes_;
  const std::vector<expr::Id>& results_;
  Formula& formula_;
  std::vector<std::size_t> readers_;
  std::vector<std::size_t> last_use_;
  std::vector<bool> in_sum_;  ///< Marks the products that their sum computes itself.
  std::vector<Register> place_;
  std::vector<Register> free_;
  std::size_t last_read_ = 0;  ///< The last node that reads a slot.
};

}  // namespace

Formula::Formula(const FusedMap& map)
    : inputs(map.program.input_count()), outputs(map.program.outputs.size()), registers(inputs + outputs) {
  Assembler(map, *this).run();
  const bool spreads = std::ranges::count(map.broadcast, true) > 0 ||
                       std::ranges::any_of(map.parameters, [](Range weights) { return weights.count > 1; });
  is_one_pass = !spreads && reductions.empty() && instructions.size() + late_copies.size() == 1;
}

}  // namespace flatnet::host
