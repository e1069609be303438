#include "host/formula.hpp"

#include <algorithm>
#include <span>

namespace flatnet::host {
namespace {

using expr::Op;
using Register = Formula::Register;

/// Gives each node of a program a register, and frees that after the node's last reader.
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

  /// 0 unless the node is a parameter.
  [[nodiscard]] std::size_t channels_of(std::size_t id) const {
    const bool is_parameter =
        nodes_[id].op == Op::input && !map_.parameters.empty() && nodes_[id].index >= map_.broadcast.size();
    return is_parameter ? map_.parameters[nodes_[id].index - map_.broadcast.size()].count : 0;
  }

  /// Whether the node's register holds a value for each cell.
  [[nodiscard]] bool has_cells(std::size_t id) const {
    const expr::Node& node = nodes_[id];
    return node.op == Op::input ? node.index < map_.broadcast.size() && !map_.broadcast[node.index]
                                : !operands(id).empty();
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
      // A sum's factors must last until its end, and so an input among them would hold up the other results.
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
      if (nodes_[id].op == Op::input && channels_of(id) == 0)
        last_read_ = std::max(last_read_, last_use_[id]);
    }
  }

  /// The register of a node that a pass reads as a block.
  Register block_of(std::size_t id) {
    if (nodes_[id].op == Op::input) formula_.spread[nodes_[id].index] = true;
    return place_[id];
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
    const expr::Node& node = nodes_[id];
    std::vector<Formula::Instruction>& passes = formula_.instructions;
    const std::size_t previous = std::exchange(latest_, id);
    place_[id] = register_for(id);
    constexpr std::array affine{Op::subtract, Op::multiply, Op::add};
    const auto term = static_cast<std::size_t>(std::ranges::find(affine, node.op) - affine.begin());
    auto [x, weights, third] = node.operands;
    if (term != 0 && channels_of(x) > 0) std::swap(x, weights);
    if (term == affine.size() || channels_of(weights) == 0 || place_[weights] == 0 || !has_cells(x)) {
      Formula::Instruction pass{node.op, {}, place_[id]};
      std::ranges::transform(operands(id), pass.operands.begin(),
                             [&](expr::Id each) { return block_of(each); });
      passes.push_back(pass);
      return;
    }
    const auto is_absent = [](Register each) { return each == 0; };
    const bool continues = x == previous && readers_[x] == 1 &&
                           passes.back().channels == channels_of(weights) &&
                           std::ranges::all_of(std::span(passes.back().terms).subspan(term), is_absent);
    if (!continues) passes.push_back({node.op, {block_of(x)}, 0, channels_of(weights)});
    passes.back().terms.at(term) = place_[weights];
    passes.back().result = place_[id];
  }

  void deliver(std::size_t output) {
    const expr::Id id = results_[output];
    if (is_reduced(output)) {
      const ir::Reduction::Kind kind = map_.reductions[output].value_or(ir::Reduction::Kind::sum);
      formula_.reductions.push_back(
          {kind, block_of(in_sum_[id] ? operands(id)[0] : id), std::nullopt, output});
      if (in_sum_[id]) formula_.reductions.back().factor = block_of(operands(id)[1]);
      return;
    }
    Register from = block_of(id);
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
  std::vector<bool> in_sum_;  ///< The products that their sum works out.
  std::vector<Register> place_;
  std::vector<Register> free_;
  std::size_t last_read_ = 0;  ///< The last node that reads a slot.
  std::size_t latest_ = none;  ///< The node of the last pass.
};

}  // namespace

Formula::Formula(const FusedMap& map)
    : inputs(map.program.input_count()),
      outputs(map.program.outputs.size()),
      registers(inputs + outputs),
      spread(inputs) {
  Assembler(map, *this).run();
  bool spreads = std::ranges::count(map.broadcast, true) > 0;
  for (std::size_t input = map.broadcast.size(); !map.parameters.empty() && input < inputs; ++input)
    spreads = spreads || spread[input];
  is_one_pass = !spreads && reductions.empty() && instructions.size() + late_copies.size() == 1;
}

}  // namespace flatnet::host
