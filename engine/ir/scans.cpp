// The members of `Graph` that build sequences and follow their recurrences.
#include "ir/graph.hpp"

namespace flatnet::ir {
namespace {

bool is_scan(const Node& node, Scan::Role role) { return node.as<Scan>() && node.as<Scan>()->role == role; }

}  // namespace

Value Graph::each_step(Value x, std::size_t steps) {
  const Node& node = nodes_[x];
  if (is_scan(node, Scan::Role::all_steps) && node.as<Scan>()->steps == steps) return node.operands[0];
  return add(Scan{Scan::Role::each_step, steps}, {x}, width(x) / steps);
}

Value Graph::all_steps(Value x, std::size_t steps) {
  if (nodes_[x].steps == 0) return broadcast(x, {1, steps, width(x)});
  if (is_scan(nodes_[x], Scan::Role::each_step)) return nodes_[x].operands[0];
  return add(Scan{Scan::Role::all_steps, steps}, {x}, steps * width(x));
}

Value Graph::at_each_step(Value x, std::size_t steps) {
  return nodes_[x].steps > 0 ? x : each_step(all_steps(x, steps), steps);
}

Value Graph::previous(Value start, std::size_t width, std::size_t steps, Scan::Order order) {
  return add(Scan{Scan::Role::previous, steps, order},
             start == none ? std::vector<Value>() : std::vector{start}, width);
}

Value Graph::last(Value x, std::size_t steps, Scan::Order order) {
  return nodes_[x].steps == 0 ? x : add(Scan{Scan::Role::last, steps, order}, {x}, width(x));
}

void Graph::feed_back(Value previous, Value next) {
  if (next == none) return;
  // Reverse mode must come to `next` before `previous`. And a loop overwrites its `previous` values one by
  // one, so none of them may be the source of another.
  if (next < previous || nodes_[next].steps == 0 || is_scan(nodes_[next], Scan::Role::previous))
    next = concat({at_each_step(next, nodes_[previous].steps)}, 1);
  std::get<Scan>(nodes_[previous].primitive).next = next;
}

Value Graph::sum_over_steps(Value x) {
  const std::size_t steps = nodes_[x].steps;
  if (steps == 0) return x;
  const Value before = previous(none, width(x), steps, Scan::Order::any);
  const Value total = map("before + x", {{"before", before}, {"x", x}});
  feed_back(before, total);
  return last(total, steps, Scan::Order::any);
}

std::vector<bool> Graph::needed_by(std::vector<Value> roots) const {
  std::vector<bool> needed(size());
  while (!roots.empty()) {
    const Value value = roots.back();
    roots.pop_back();
    if (value == none || needed[value]) continue;
    needed[value] = true;
    roots.insert(roots.end(), nodes_[value].operands.begin(), nodes_[value].operands.end());
    roots.push_back(nodes_[value].next());
  }
  return needed;
}

std::vector<bool> Graph::depending_on(std::vector<bool> sources) const {
  // One pass follows all the edges but those that lead back in time, so only those can ask for another.
  for (bool again = true; again;) {
    for (Value value = 0; value < size(); ++value)
      sources[value] = sources[value] ||
                       std::ranges::any_of(nodes_[value].operands, [&](Value each) { return sources[each]; });
    again = false;
    for (Value value = 0; value < size(); ++value) {
      const Value next = nodes_[value].next();
      if (next != none && sources[next] && !sources[value]) again = sources[value] = true;
    }
  }
  return sources;
}

}  // namespace flatnet::ir
