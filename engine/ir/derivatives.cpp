#include "ir/derivatives.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/fail.hpp"

// In these rules, `none` stands for a derivative that is 0 everywhere.
namespace flatnet::ir {
namespace {

/// Whether two copies are sure to fill different elements.
bool lie_apart(const Copy& a, const Copy& b) {
  return std::ranges::all_of(a.pieces, [&](const Piece& first) {
    return std::ranges::all_of(b.pieces, [&](const Piece& second) {
      return first.runs == 1 && second.runs == 1 &&
             (first.to.offset + first.length <= second.to.offset ||
              second.to.offset + second.length <= first.to.offset);
    });
  });
}

Value sum_of(Graph& graph, Value a, Value b) {
  if (a == none || b == none) return std::min(a, b);
  // Two copies into different elements become one copy. Otherwise, the cotangent of each of many pieces of a
  // row would be a whole row, mostly of zeros.
  const auto* const first = graph[a].as<Copy>();
  const auto* const second = graph[b].as<Copy>();
  if (first == nullptr || second == nullptr || !lie_apart(*first, *second))
    return graph.map("a + b", {{"a", a}, {"b", b}});
  Copy both = *first;
  std::ranges::copy(second->pieces, std::back_inserter(both.pieces));
  std::vector<Value> operands = graph[a].operands;
  std::ranges::copy(graph[b].operands, std::back_inserter(operands));
  return graph.add(std::move(both), std::move(operands), graph.width(a));
}

/// Returns `change` times the slope of the map y by one of its operands. Forward and reverse mode both use
/// it.
Value times_slope(Graph& graph, Value y, std::size_t operand, Value change) {
  const Map& map = std::get<Map>(graph[y].primitive);
  if (change == none || !map.differentiable) return none;
  std::vector<Value> inputs = graph[y].operands;
  std::vector<expr::Sign> signs(inputs.size());
  std::ranges::transform(inputs, signs.begin(), [&](Value each) { return graph[each].sign; });
  const expr::ChainRule rule = expr::chain_rule(map.program, operand, signs);
  if (rule.slope.nodes == std::vector{expr::Node{}}) return none;
  inputs.insert(inputs.end(), {y, change});
  if (map.guarded)
    return graph.map("change == 0 ? 0 : product",
                     {{"change", change}, {"product", graph.map(rule.product, inputs)}});
  // A slope that is a node of its own can be computed beside its value and share that work, and all the
  // directions of a Jacobian can reuse it. The slope then stays in memory in place of the operand.
  const bool costly =
      std::ranges::any_of(rule.slope.nodes, [](const expr::Node& node) { return traits(node.op).costly; });
  const bool worth_keeping = costly || (signs.size() == 1 && rule.slope.reads_input(0));
  if (rule.has_flat_side || !worth_keeping) return graph.map(rule.product, inputs);
  return graph.map("change * slope", {{"change", change}, {"slope", graph.map(rule.slope, inputs)}});
}

/// Returns each element's share of the derivative of its slice's maximum y. Tied elements share it equally.
Value shares_of_max(Graph& graph, Value y, AxisView axis) {
  const Value wins =
      graph.map("x == peak", {{"x", graph[y].operands[0]}, {"peak", graph.broadcast(y, axis)}});
  return graph.map("wins / ties", {{"wins", wins}, {"ties", graph.broadcast(graph.sum(wins, axis), axis)}});
}

Value product_of(Graph& graph, Value a, Value b) { return graph.map("a * b", {{"a", a}, {"b", b}}); }

/// Returns a tangent taken forward through the pool y, or with `back` a cotangent taken backward.
Value through_pool(Graph& graph, Value y, Value change, bool back) {
  using enum Pool::Role;
  const Node& node = graph[y];
  Pool pool = std::get<Pool>(node.primitive);
  std::vector<Value> operands = node.operands;
  operands[0] = change;
  switch (pool.role) {
    case winners: return none;
    case max: operands.push_back(graph.winners(y)); [[fallthrough]];
    case pick: pool.role = back ? pick_transposed : pick; break;
    case pick_transposed: pool.role = back ? pick : pick_transposed; break;
    case average: pool.role = back ? average_transposed : average; break;
    case average_transposed: pool.role = back ? average : average_transposed; break;
  }
  return graph.add(pool, operands, graph.width(back ? node.operands[0] : y));
}

/// Returns the tangent of y from its operands' tangents, of which at least one is not `none`.
Value tangent_of(Graph& graph, Value y, const std::vector<Value>& tangents) {
  const Node& node = graph[y];
  const Value first = tangents[0];
  return std::visit(
      Overloaded{
          [](const Terminal auto&) { return none; }, [](const Corners&) { return none; },
          [&](const Map&) {
            Value total = none;
            for (std::size_t k = 0; k < tangents.size(); ++k)
              total = sum_of(graph, total, times_slope(graph, y, k, tangents[k]));
            return total;
          },
          [&](const Broadcast& each) { return graph.broadcast(first, each.axis); },
          [&](const Reduction& each) {
            switch (each.kind) {
              case Reduction::Kind::sum: break;
              case Reduction::Kind::max:
                return graph.sum(product_of(graph, first, shares_of_max(graph, y, each.axis)), each.axis);
            }
            return graph.sum(first, each.axis);
          },
          [&](const Transpose& each) { return graph.transpose(first, each.outer, each.length); },
          [&](const Copy& each) {
            Copy changing;
            std::vector<Value> operands;
            for (std::size_t k = 0; k < tangents.size(); ++k) {
              if (tangents[k] == none) continue;
              changing.pieces.push_back(each.pieces[k]);
              operands.push_back(tangents[k]);
            }
            return graph.add(changing, operands, node.width);
          },
          [&](const Gather& each) { return graph.add(each, {first}, node.width); },
          [&](const Contract& each) { return graph.add(each, {first}, node.width); },
          [&](const MatMul& each) {
            const Value by_left =
                first == none ? none : graph.add(each, {first, node.operands[1]}, node.width);
            return sum_of(
                graph, by_left,
                tangents[1] == none ? none : graph.add(each, {node.operands[0], tangents[1]}, node.width));
          },
          [&](const Lookup& each) {
            return tangents[1] == none ? none : graph.add(each, {node.operands[0], tangents[1]}, node.width);
          },
          [&](const Scan& each) { return graph.add(each, {first}, node.width); },
          [&](const Pool&) { return first == none ? none : through_pool(graph, y, first, false); }},
      node.primitive);
}

Scan::Order opposite(Scan::Order order) {
  return order == Scan::Order::forward ? Scan::Order::backward : Scan::Order::forward;
}

/// Returns the cotangent of a scan's operand. Cotangents pass through the steps in the opposite order, so the
/// first step of a `previous` is their last.
Value back_through_scan(Graph& graph, const Scan& scan, Value cotangent) {
  switch (scan.role) {
    case Scan::Role::each_step: return graph.all_steps(cotangent, scan.steps);
    case Scan::Role::all_steps: return graph.each_step(cotangent, scan.steps);
    case Scan::Role::previous: return graph.last(cotangent, scan.steps, opposite(scan.order));
    case Scan::Role::last:
      return graph.previous(cotangent, graph.width(cotangent), scan.steps, opposite(scan.order));
    case Scan::Role::carry: break;
  }
  return none;
}

/// For y = a b, the cotangent of a is dy bᵀ, and that of b is aᵀ dy.
Value back_through_product(Graph& graph, const Node& node, std::size_t operand, Value cotangent) {
  const auto [batches, rows, columns, depth, left, right, result] = std::get<MatMul>(node.primitive);
  if (operand == 0)
    return graph.matmul(cotangent, node.operands[1],
                        {batches, rows, depth, columns, result, right.swapped(), left});
  return graph.matmul(node.operands[0], cotangent,
                      {batches, depth, columns, rows, left.swapped(), result, right});
}

/// Returns what the cotangent of y adds to the cotangent of y's operand k.
Value cotangent_of(Graph& graph, Value y, std::size_t k, Value cotangent) {
  const std::size_t width = graph.width(graph[y].operands[k]);
  return std::visit(
      Overloaded{[](const Terminal auto&) { return none; }, [](const Corners&) { return none; },
                 [&](const Map&) { return times_slope(graph, y, k, cotangent); },
                 [&](const Broadcast& each) { return graph.sum(cotangent, each.axis); },
                 [&](const Reduction& each) {
                   const Value spread = graph.broadcast(cotangent, each.axis);
                   switch (each.kind) {
                     case Reduction::Kind::sum: break;
                     case Reduction::Kind::max:
                       return product_of(graph, spread, shares_of_max(graph, y, each.axis));
                   }
                   return spread;
                 },
                 [&](const Transpose& each) { return graph.transpose(cotangent, each.length, each.outer); },
                 [&](const Copy& each) {
                   Piece back = each.pieces[k];
                   std::swap(back.from, back.to);
                   return graph.add(Copy{{back}}, {cotangent}, width);
                 },
                 [&](const Gather& each) { return graph.add(each.transposed(), {cotangent}, width); },
                 [&](const Contract& each) {
                   Contract back = each;
                   back.role = each.role == Contract::Role::forward ? Contract::Role::transposed
                                                                    : Contract::Role::forward;
                   return graph.add(back, {cotangent}, width);
                 },
                 [&](const Lookup& each) {
                   Lookup back = each;
                   back.role =
                       each.role == Lookup::Role::gather ? Lookup::Role::products : Lookup::Role::gather;
                   return k == 0 ? none : graph.add(back, {graph[y].operands[0], cotangent}, width);
                 },
                 [&](const MatMul&) { return back_through_product(graph, graph[y], k, cotangent); },
                 [&](const Scan& each) { return back_through_scan(graph, each, cotangent); },
                 [&](const Pool&) { return k == 0 ? through_pool(graph, y, cotangent, true) : none; }},
      graph[y].primitive);
}

/// A cell's gate is a dense product of the step's values joined to the state. If only some of those parts
/// vary, this hands each of them its cotangent, from its own rows of the matrix, and returns true.
bool hand_to_varying_parts(Graph& graph, Value y, const std::vector<bool>& varies,
                           std::vector<Value>& cotangents) {
  const auto* const product = graph[y].as<Contract>();
  if (product == nullptr || graph[y].steps == 0 || product->role != Contract::Role::forward ||
      !product->geometry.is_dense())
    return false;
  const Node& joined = graph[graph[y].operands[0]];
  if (!joined.as<Copy>() || std::ranges::all_of(joined.operands, [&](Value each) { return varies[each]; }))
    return false;
  const std::vector<Piece>& pieces = joined.as<Copy>()->pieces;
  for (std::size_t k = 0; k < pieces.size(); ++k) {
    if (pieces[k].runs != 1 || pieces[k].length != graph.width(joined.operands[k])) return false;
  }
  for (std::size_t k = 0; k < pieces.size(); ++k) {
    const Value part = joined.operands[k];
    if (!varies[part]) continue;
    Contract back = *product;
    back.role = Contract::Role::transposed;
    back.weights += pieces[k].to.offset * back.geometry.filters;
    back.geometry.channels = pieces[k].length;
    cotangents[part] = sum_of(graph, cotangents[part], graph.add(back, {cotangents[y]}, pieces[k].length));
  }
  return true;
}

bool has_trainable_weights(const Node& node) {
  return (node.as<Parameter>() && node.as<Parameter>()->trainable) ||
         (node.as<Contract>() && node.as<Contract>()->trainable) ||
         (node.as<Lookup>() && node.as<Lookup>()->trainable);
}

void add_scatter(Graph& graph, const Node& node, Value cotangent) {
  Lookup scatter = std::get<Lookup>(node.primitive);
  std::vector<Value> operands = node.operands;
  operands.push_back(cotangent);
  if (std::exchange(scatter.role, Lookup::Role::scatter) == Lookup::Role::products)
    std::swap(operands[1], operands[2]);
  // A scatter runs after all the steps. It takes each step's bags as further bags.
  if (const std::size_t steps = graph[cotangent].steps; steps > 0) {
    scatter.bags *= steps;
    for (Value& operand : operands) operand = graph.all_steps(operand, steps);
  }
  graph.add(std::move(scatter), std::move(operands));
}

void add_to_gradient(Graph& graph, const Node& node, Value cotangent,
                     std::map<std::size_t, Value>* each_row) {
  const auto keep = [&](std::size_t first_weight, Value part) {
    Value& total = each_row->try_emplace(first_weight, none).first->second;
    total = sum_of(graph, total, graph.sum_over_steps(part));
  };
  if (const auto* parameter = node.as<Parameter>()) {
    const auto [start, count] = parameter->weights;
    if (each_row != nullptr) return keep(start, graph.sum(cotangent, {1, node.width / count, count}));
    graph.add(Accumulate{parameter->weights}, {cotangent});
    return;
  }
  if (node.as<Lookup>()) {
    if (each_row != nullptr) fail("a table is too large for a derivative by each weight");
    return add_scatter(graph, node, cotangent);
  }
  Contract gradient = std::get<Contract>(node.primitive);
  std::vector<Value> operands{node.operands[0], cotangent};
  if (std::exchange(gradient.role, Contract::Role::gradient) == Contract::Role::transposed)
    std::swap(operands[0], operands[1]);
  if (each_row != nullptr)
    return keep(gradient.weights, row_gradient(graph, gradient.geometry, operands[0], operands[1]));
  graph.add(gradient, operands);
}

}  // namespace

Gather Gather::transposed() const {
  Gather result{
      {from.outer, length(), from.inner}, std::vector<std::uint32_t>(from.length + 1), sources, factors};
  for (const std::uint32_t source : sources) ++result.starts[source + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  std::vector<std::uint32_t> next = result.starts;
  for (std::uint32_t place = 0; place < length(); ++place) {
    for (std::uint32_t k = starts[place]; k < starts[place + 1]; ++k) {
      const std::uint32_t entry = next[sources[k]]++;
      result.sources[entry] = place;
      if (!factors.empty()) result.factors[entry] = factors[k];
    }
  }
  return result;
}

Value Tangents::of(Value y) {
  const auto is_open = [&](Value value) { return value != none && value > x_ && !known_.contains(value); };
  const auto known = [&](Value value) { return value == none || value < x_ ? none : known_.at(value); };
  std::set<Value> open;
  for (std::vector<Value> next{y}; !next.empty();) {
    const Value value = next.back();
    next.pop_back();
    if (!is_open(value) || !open.insert(value).second) continue;
    std::ranges::copy(graph_[value].operands, std::back_inserter(next));
    next.push_back(graph_[value].next());
  }
  // A recurrence may change through a node that comes later, whose tangent is not known yet.
  std::vector<bool> varies;
  if (std::ranges::any_of(open, [&](Value value) { return graph_[value].next() != none; })) {
    varies.resize(graph_.size());
    varies[x_] = true;
    varies = graph_.depending_on(std::move(varies));
  }
  for (const Value value : open) {
    std::vector<Value> incoming = graph_[value].operands;
    for (Value& each : incoming) each = known(each);
    const std::size_t resumed = graph_.resume_part(graph_[value].part);
    const bool changes = std::ranges::count(incoming, none) < std::ssize(incoming);
    if (const Node& node = graph_[value]; node.next() != none && varies[value]) {
      known_[value] =
          graph_.previous(changes ? incoming[0] : none, node.width, node.steps, node.as<Scan>()->order);
    } else {
      known_[value] = changes ? tangent_of(graph_, value, incoming) : none;
    }
    graph_.resume_part(resumed);
  }
  for (const Value value : open) {
    if (known_[value] != none) graph_.feed_back(known_[value], known(graph_[value].next()));
  }
  return known(y);
}

Value jvp(Graph& graph, Value y, Value x, Value tangent) {
  const Value change = Tangents(graph, x, tangent).of(y);
  return change == none ? graph.constant(0, graph.width(y)) : change;
}

Value vjp(Graph& graph, Value y, Value cotangent, By by) {
  const std::size_t size = graph.size();
  std::vector<bool> varies(size);
  for (Value value = 0; value < size; ++value)
    varies[value] = value == by.value || (by.weights && has_trainable_weights(graph[value]));
  varies = graph.depending_on(std::move(varies));
  std::vector<Value> cotangents(size, none);
  cotangents[y] = cotangent;
  // Each recurrence gets one in the opposite order, which hands the cotangent of a `previous` node to the
  // step before.
  const std::vector<bool> needed = graph.needed_by({y});
  std::map<Value, Value> handed_back;
  for (Value value = 0; value < size; ++value) {
    const Node& node = graph[value];
    if (!needed[value] || node.next() == none || !varies[node.next()]) continue;
    const std::size_t resumed = graph.resume_part(node.part);
    handed_back[value] = graph.previous(none, node.width, node.steps, opposite(node.as<Scan>()->order));
    cotangents[node.next()] = sum_of(graph, cotangents[node.next()], handed_back[value]);
    graph.resume_part(resumed);
  }
  for (Value value = size; value-- > 0;) {
    const Node& node = graph[value];
    if (cotangents[value] == none) continue;
    const std::size_t resumed = graph.resume_part(node.part);
    if (handed_back.contains(value)) graph.feed_back(handed_back[value], cotangents[value]);
    if (by.weights && has_trainable_weights(node))
      add_to_gradient(graph, node, cotangents[value], by.each_row);
    // A part of a matrix can have no gradient of its own, so only the last pass, by the weights, takes parts.
    const bool handed = by.weights && hand_to_varying_parts(graph, value, varies, cotangents);
    for (std::size_t k = 0; !handed && k < node.operands.size(); ++k) {
      Value& total = cotangents[node.operands[k]];
      if (varies[node.operands[k]])
        total = sum_of(graph, total, cotangent_of(graph, value, k, cotangents[value]));
    }
    graph.resume_part(resumed);
  }
  if (by.value == none) return none;
  return cotangents[by.value] == none ? graph.constant(0, graph.width(by.value)) : cotangents[by.value];
}

}  // namespace flatnet::ir
