#include "ir/graph.hpp"

#include <numeric>

#include "expr/parse.hpp"

namespace flatnet::ir {

using expr::Sign;

void Graph::begin_part(std::size_t layer, std::string name) {
  part_ = parts_.size();
  parts_.push_back({layer, std::move(name)});
}

Sign Graph::sign_of(const Node& node) const {
  std::vector<Sign> signs(node.operands.size());
  std::ranges::transform(node.operands, signs.begin(), [&](Value each) { return nodes_[each].sign; });
  if (const auto* map = node.as<Map>()) {
    expr::Graph expression;
    const expr::Id result = expression.call(map->program, expression.inputs(signs.size()))[0];
    return expr::signs_up_to(expression, result, signs).back();
  }
  const bool keeps_signs = node.as<Broadcast>() || node.as<Reduction>() || node.as<Transpose>() ||
                           node.as<Copy>() || node.as<Gather>() || node.as<Pool>() || node.as<Mask>();
  return keeps_signs && std::ranges::count(signs, Sign::any) == 0 ? Sign::never_negative : Sign::any;
}

Value Graph::add(Primitive primitive, std::vector<Value> operands, std::size_t width) {
  Node& node = nodes_.emplace_back(Node{std::move(primitive), std::move(operands), width, part_});
  node.sign = sign_of(node);
  for (const Value operand : node.operands) node.steps = std::max(node.steps, nodes_[operand].steps);
  if (const auto* scan = node.as<Scan>())
    node.steps = scan->role == Scan::Role::all_steps || scan->role == Scan::Role::last ? 0 : scan->steps;
  return nodes_.size() - 1;
}

// A map holds each operand once, and only those that it reads, so it keeps no other value alive.
Value Graph::map(const expr::Program& program, const std::vector<Value>& operands, bool guarded) {
  expr::Graph expression;
  std::vector<expr::Id> inputs;
  inputs.reserve(operands.size());
  for (const Value operand : operands)
    inputs.push_back(
        expression.input(static_cast<std::size_t>(std::ranges::find(operands, operand) - operands.begin())));
  expr::Program lean = expression.program(expression.call(program, inputs));
  std::vector<Value> read = lean.drop_unread_inputs();
  for (Value& each : read) each = operands[each];
  if (lean.is_identity()) return read[0];
  return add(Map{.program = std::move(lean), .guarded = guarded}, std::move(read), width(operands[0]));
}

Value Graph::map(std::string_view formula, const Operands& operands, const Numbers& numbers) {
  expr::Graph expression;
  expr::Names names;
  std::vector<Value> values;
  for (const auto& [name, value] : operands) {
    names[name] = expression.input(values.size());
    values.push_back(value);
  }
  for (const auto& [name, number] : numbers) names[name] = expression.constant(number);
  return map(expression.program({expr::parse(expression, formula, names)}), values);
}

Value Graph::constant(double number, std::size_t width) {
  expr::Graph expression;
  return add(Map{expression.program({expression.constant(number)})}, {}, width);
}

Value Graph::detach(Value x) {
  expr::Graph expression;
  return add(Map{expression.program({expression.input(0)}), false}, {x}, width(x));
}

Value Graph::broadcast(Value x, AxisView axis) {
  if (axis.length == 1) return x;
  if (const auto* scalar = nodes_[x].as<Scalar>()) return add(*scalar, {}, axis.size());
  const auto [known, added] = broadcasts_.try_emplace({x, axis});
  if (added) known->second = add(Broadcast{axis}, {x}, axis.size());
  return known->second;
}

Value Graph::reduce(Reduction::Kind kind, Value x, AxisView axis) {
  return axis.length == 1 ? x : add(Reduction{kind, axis}, {x}, axis.count());
}

Value Graph::transpose(Value x, std::size_t outer, std::size_t length) {
  if (outer == 1 || length == 1) return x;
  const auto* const earlier = nodes_[x].as<Transpose>();
  if (earlier != nullptr && earlier->length == outer) return nodes_[x].operands[0];
  return add(Transpose{outer, length}, {x}, width(x));
}

Value Graph::slice(Value x, AxisView axis, Range places) {
  if (places.count == axis.length) return x;
  const std::size_t length = places.count * axis.inner;
  const Piece piece{axis.outer, length, {axis.length * axis.inner, places.start * axis.inner}, {length, 0}};
  return add(Copy{{piece}}, {x}, axis.outer * length);
}

Value Graph::select(Value x, AxisView axis, const std::vector<std::size_t>& places) {
  if (axis.length == 1) return broadcast(x, {axis.outer, places.size(), axis.inner});
  const auto jumps = [](std::size_t place, std::size_t next) { return next != place + 1; };
  if (std::ranges::adjacent_find(places, jumps) == places.end())
    return slice(x, axis, {places[0], places.size()});
  Gather gather{axis, std::vector<std::uint32_t>(places.size() + 1), {places.begin(), places.end()}};
  std::iota(gather.starts.begin(), gather.starts.end(), 0U);
  return add(std::move(gather), {x}, axis.count() * places.size());
}

Value Graph::concat(const std::vector<Value>& operands, std::size_t runs) {
  Runs to;
  for (const Value operand : operands) to.stride += width(operand) / runs;
  Copy copy;
  for (const Value operand : operands) {
    const std::size_t length = width(operand) / runs;
    copy.pieces.push_back({runs, length, {length, 0}, to});
    to.offset += length;
  }
  return add(std::move(copy), operands, runs * to.stride);
}

Value Graph::winners(Value max_pool) {
  const auto [known, added] = winners_.try_emplace(max_pool);
  const Geometry& geometry = std::get<Pool>(nodes_[max_pool].primitive).geometry;
  if (added) known->second = add(Pool{Pool::Role::winners, geometry}, {max_pool}, width(max_pool));
  return known->second;
}

}  // namespace flatnet::ir
