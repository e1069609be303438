#include "math/trace.hpp"

#include <algorithm>
#include <limits>
#include <numbers>
#include <utility>

namespace flatnet::math {
namespace {

#include "math/functions-inl.hpp"

using Operation = Traced (*)(Traced, Traced, Traced);

template <expr::Op op>
constexpr Operation operation() {
  if constexpr (is_traceable(op)) return &apply<op, Traced>;
  return nullptr;
}

template <std::size_t... code>
constexpr auto operations(std::index_sequence<code...> /*codes*/) {
  return std::array{operation<static_cast<expr::Op>(code)>()...};
}

}  // namespace

bool Trace::is_constant(Id id, double value) const {
  return instructions_[id].code == Code::constant && instructions_[id].value() == value;
}

Id Trace::add(Instruction instruction) {
  auto& [a, b, yes, no] = instruction.operands;
  // A formula's comparison gives 1 or 0, and its choice compares that with 0. One comparison is enough.
  if (instruction.code == Code::choose &&
      static_cast<Comparison>(instruction.detail) == Comparison::not_equal && is_constant(b, 0)) {
    const Instruction& test = instructions_[a];
    if (test.code == Code::choose && is_constant(test.operands[2], 1) && is_constant(test.operands[3], 0))
      instruction = {Code::choose, 4, {test.operands[0], test.operands[1], yes, no}, test.detail};
  }
  const auto next = static_cast<Id>(instructions_.size());
  if (instruction.code != Code::foreign) {
    const auto [place, added] = known_.try_emplace(instruction, next);
    if (!added) return place->second;
  }
  instructions_.push_back(instruction);
  return next;
}

Id Traced::id(Trace& trace, std::size_t index) const {
  return trace_ == nullptr ? trace.constant(number_) : ids_[size_ == 1 ? 0 : index];
}

Traced Traced::apply(Code code, std::initializer_list<const Traced*> operands, std::uint64_t detail) {
  const Traced& longest = *std::ranges::max(operands, {}, &Traced::size);
  Trace& trace = *longest.trace_;
  Traced results = longest;
  for (std::size_t place = 0; place < results.size(); ++place) {
    Instruction instruction{.code = code, .detail = detail};
    for (const Traced* operand : operands)
      instruction.operands.at(instruction.arity++) = operand->id(trace, place);
    results.ids_.at(place) = trace.add(instruction);
  }
  return results;
}

bool is_traceable(const expr::Program& program) {
  return std::ranges::all_of(program.nodes, [](const expr::Node& node) { return is_traceable(node.op); });
}

Traced trace_operation(expr::Op op, In a, In b, In c) {
  static constexpr auto all = operations(std::make_index_sequence<expr::op_count>());
  return all.at(static_cast<std::size_t>(op))(a, b, c);
}

std::vector<Traced> trace_program(Trace& trace, const expr::Program& program, std::span<const Traced> inputs,
                                  std::span<const Traced> scalars) {
  std::vector<Traced> values(program.nodes.size());
  for (std::size_t id = 0; id < values.size(); ++id) {
    const expr::Node& node = program.nodes[id];
    const auto [a, b, c] = node.operands;
    if (node.op == expr::Op::constant) {
      values[id] = {trace, trace.constant(node.value)};
    } else if (arity(node.op) == 0) {
      values[id] = (node.op == expr::Op::input ? inputs : scalars)[node.index];
    } else {
      values[id] = trace_operation(node.op, values[a], values[b], values[c]);
    }
  }
  std::vector<Traced> outputs;
  outputs.reserve(program.outputs.size());
  for (const expr::Id id : program.outputs) outputs.push_back(values[id]);
  return outputs;
}

}  // namespace flatnet::math
