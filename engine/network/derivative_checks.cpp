// A derivative is taken piece by piece, so it misses the infinite spike at a jump. A loss on such a
// derivative can be small for a solution that is far off. This file follows each derivative from the inputs
// to the outputs, element by element, so that only the layers that it passes through count.
#include "network/derivative_checks.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "expr/smoothness.hpp"

namespace flatnet {
namespace {

/// A derivative such as d(u,x,x,t) takes one step for each variable. This is a set of those steps, as bits.
using StepSet = unsigned;
/// Bit s says that the derivative by the steps in the set s may differ from 0. Bit 0 is the value, and is
/// always set.
using NonZeros = unsigned;
constexpr StepSet step_sets = 1U << limits::derivative_order;
constexpr NonZeros only_value = 1;

/// Returns the derivatives of a product that may differ from 0, by the product rule.
NonZeros of_product(NonZeros a, NonZeros b) {
  NonZeros result = 0;
  for (StepSet first = 0; first < step_sets; ++first) {
    if ((a >> first & 1U) == 0) continue;
    for (StepSet second = 0; second < step_sets; ++second) {
      if ((first & second) == 0 && (b >> second & 1U) != 0) result |= 1U << (first | second);
    }
  }
  return result;
}

/// The same for a nonlinear function, which has the derivatives of every power of its operand.
NonZeros of_curve(NonZeros a) {
  const NonZeros square = of_product(a, a);
  return square == a ? a : of_curve(square);
}

NonZeros of_operation(expr::Op op, NonZeros a, NonZeros b, NonZeros c) {
  using enum expr::Op;
  if (op == sign || op == floor || traits(op).gives_truth) return only_value;
  if (op == negate || op == abs || op == relu || op == add || op == subtract || op == min || op == max)
    return a | b;
  if (op == select || op == gate) return b | c;
  if (op == multiply) return of_product(a, b);
  return op == divide ? of_product(a, of_curve(b)) : of_curve(a | b);
}

/// What is known of one element of a value, for one derivative.
struct ElementFacts {
  NonZeros non_zeros = only_value;
  StepSet depends = 0;       ///< The steps whose variables the element depends on.
  ir::Value culprit = none;  ///< The earliest node on its path with a break that the derivative cannot pass.
  std::size_t order = 0;     ///< The order of that break.

  bool operator==(const ElementFacts&) const = default;

  /// Merges in the facts of a value that is added to this element.
  void add(const ElementFacts& summand) {
    non_zeros |= summand.non_zeros;
    depends |= summand.depends;
    blame(summand.culprit, summand.order);
  }
  /// Notes a break at a node, if more steps than its order cross it.
  void cross(ir::Value node, std::size_t break_order, StepSet crossing) {
    if (std::cmp_greater(std::popcount(crossing), break_order)) blame(node, break_order);
  }
  void blame(ir::Value node, std::size_t break_order) {
    if (node >= culprit) return;
    culprit = node;
    order = break_order;
  }
};

/// The facts of a value's elements. A single entry stands for all of them, as after a dense layer.
struct RowFacts {
  std::vector<ElementFacts> elements{ElementFacts{}};

  const ElementFacts& operator[](std::size_t at) const { return elements[elements.size() == 1 ? 0 : at]; }
  [[nodiscard]] ElementFacts sum() const {
    ElementFacts all;
    for (const ElementFacts& each : elements) all.add(each);
    return all;
  }
};

/// A map and the maps just before it, as one formula. A later map may smooth a break, as a cube does a
/// ReLU's.
struct MapChain {
  std::vector<ir::Value> inputs;
  std::vector<std::pair<ir::Value, expr::Break>> breaks;  ///< Each with the map that has it.
};

class DerivativeTracer {
 public:
  DerivativeTracer(const ir::Graph& graph, const FlatNetwork& network, ir::Value x, ir::Value y,
                   std::size_t order)
      : graph_(graph),
        network_(network),
        x_(x),
        y_(y),
        order_(order),
        chains_(graph.size()),
        facts_(graph.size()) {
    for (ir::Value value = 0; value < graph.size(); ++value) {
      if (graph[value].as<ir::Corners>()) grid_parts_.insert(graph[value].part);
    }
    for (ir::Value value = x + 1; value < graph.size(); ++value) {
      if (is_plain_map(value)) chains_[value] = chain_to(value);
    }
  }

  /// Returns the facts of the outputs, for the derivative by these inputs.
  const RowFacts& trace(const std::vector<std::size_t>& by) {
    facts_.assign(facts_.size(), {});
    facts_[x_].elements.assign(graph_.width(x_), {});
    for (std::size_t step = 0; step < by.size(); ++step) {
      facts_[x_].elements[by[step]].depends |= 1U << step;
      facts_[x_].elements[by[step]].non_zeros |= 1U << (1U << step);
    }
    // A recurrence reads a later node, so the passes go on until they bring nothing new to it.
    for (bool again = true; again;) {
      for (ir::Value value = x_ + 1; value < facts_.size(); ++value) facts_[value] = facts_of(value);
      again = false;
      for (ir::Value value = x_ + 1; value < facts_.size(); ++value)
        again |= graph_[value].next() != none && facts_of(value).elements != facts_[value].elements;
    }
    return facts_[y_];
  }

 private:
  /// Whether a node is a map whose breaks count. A hash grid's maps jump from one grid cell to the next, but
  /// its corners jump with them. So a grid is judged as a whole, at its `ir::Corners`.
  [[nodiscard]] bool is_plain_map(ir::Value value) const {
    const auto* const map = graph_[value].as<ir::Map>();
    return map != nullptr && map->differentiable && !grid_parts_.contains(graph_[value].part);
  }

  MapChain chain_to(ir::Value last) {
    constexpr std::size_t most_maps = 6;
    std::set<ir::Value> maps;
    for (std::set<ir::Value> open{last}; !open.empty() && maps.size() < most_maps;) {
      const ir::Value value = open.extract(std::prev(open.end())).value();
      if (!is_plain_map(value)) continue;
      maps.insert(value);
      open.insert(graph_[value].operands.begin(), graph_[value].operands.end());
    }
    MapChain chain;
    expr::Graph expression;
    std::map<ir::Value, expr::Id> ids;
    std::vector<expr::Id> results{0};
    for (const ir::Value map : maps) {
      std::vector<expr::Id> operands;
      for (const ir::Value operand : graph_[map].operands) {
        if (!ids.contains(operand)) {
          ids[operand] = expression.input(chain.inputs.size());
          chain.inputs.push_back(operand);
        }
        operands.push_back(ids[operand]);
      }
      results.push_back(ids[map] = expression.call(graph_[map].as<ir::Map>()->program, operands)[0]);
    }
    results[0] = results.back();
    const expr::Program program = expression.program(results);
    for (const expr::Break& each : breaks_of(program)) {
      // The nodes of each map end with its result.
      auto owner = maps.begin();
      for (std::size_t k = 1; program.outputs[k] < each.node; ++k) ++owner;
      chain.breaks.emplace_back(*owner, each);
    }
    return chain;
  }

  /// Returns a formula's breaks. They are cached, since most layers of a network share one formula.
  const std::vector<expr::Break>& breaks_of(const expr::Program& program) {
    const auto known = std::ranges::find(examined_, program, &Examined::first);
    if (known != examined_.end()) return known->second;
    return examined_.emplace_back(program, expr::breaks_below(program, order_)).second;
  }

  [[nodiscard]] ElementFacts map_element(ir::Value value, std::size_t at) const {
    const ir::Node& node = graph_[value];
    const auto& map = std::get<ir::Map>(node.primitive);
    ElementFacts result;
    for (const ir::Value input : is_plain_map(value) ? chains_[value].inputs : node.operands)
      result.add(facts_[input][at]);
    // A detached value has no break: it either cancels in the end, as a softmax's maximum does, or is an
    // index.
    if (!map.differentiable) return {.depends = result.depends};
    for (const auto& [owner, each] : chains_[value].breaks) {
      StepSet crossing = 0;
      for (const std::size_t input : each.inputs)
        crossing |= facts_[chains_[value].inputs[input]][at].depends;
      result.cross(owner, each.order, crossing);
    }
    std::vector<NonZeros> non_zeros;
    for (const expr::Node& each : map.program.nodes) {
      const auto of = [&](std::size_t k) {
        return k < arity(each.op) ? non_zeros[each.operands.at(k)] : only_value;
      };
      non_zeros.push_back(each.op == expr::Op::input ? facts_[node.operands[each.index]][at].non_zeros
                                                     : of_operation(each.op, of(0), of(1), of(2)));
    }
    result.non_zeros = non_zeros[map.program.outputs[0]];
    return result;
  }

  [[nodiscard]] RowFacts facts_of(ir::Value value) const {
    const ir::Node& node = graph_[value];
    if (node.operands.empty() && node.next() == none) return {};
    const RowFacts& first = facts_[node.operands.empty() ? node.next() : node.operands[0]];
    const auto is_uniform = [&](ir::Value each) { return facts_[each].elements.size() == 1; };
    const bool uniform = !node.as<ir::Copy>() && std::ranges::all_of(node.operands, is_uniform) &&
                         std::ranges::all_of(chains_[value].inputs, is_uniform);
    const auto each_element = [&](const auto& facts_at) {
      RowFacts row{std::vector<ElementFacts>(uniform ? 1 : node.width)};
      for (std::size_t at = 0; at < row.elements.size(); ++at) row.elements[at] = facts_at(at);
      return row;
    };
    // Returns the first operand's element at a position within one slice.
    const auto in_slice = [&](ir::AxisView axis, std::size_t slice, std::size_t place) {
      return first[(slice / axis.inner * axis.length + place) * axis.inner + slice % axis.inner];
    };
    const auto slice_of = [](std::size_t at, std::size_t length, std::size_t inner) {
      return at / inner / length * inner + at % inner;
    };
    const auto all_elements = [](const ElementFacts& facts) { return RowFacts{{facts}}; };
    return std::visit(
        Overloaded{
            [&](const ir::Map&) {
              return each_element([&](std::size_t at) { return map_element(value, at); });
            },
            [&](const ir::Broadcast& each) {
              return each_element(
                  [&](std::size_t at) { return first[slice_of(at, each.axis.length, each.axis.inner)]; });
            },
            [&](const ir::Reduction& each) {
              return each_element([&](std::size_t slice) {
                ElementFacts all;
                for (std::size_t place = 0; place < each.axis.length; ++place)
                  all.add(in_slice(each.axis, slice, place));
                if (each.kind == ir::Reduction::Kind::max) all.cross(value, 1, all.depends);
                return all;
              });
            },
            [&](const ir::Transpose& each) {
              return each_element(
                  [&](std::size_t at) { return first[at % each.outer * each.length + at / each.outer]; });
            },
            [&](const ir::Gather& each) {
              // The first place may have no source, and so cannot stand for the others.
              if (uniform) return first;
              return each_element([&](std::size_t at) {
                const std::size_t place = at / each.from.inner % each.length();
                ElementFacts all;
                for (std::size_t k = each.starts[place]; k < each.starts[place + 1]; ++k)
                  all.add(in_slice(each.from, slice_of(at, each.length(), each.from.inner), each.sources[k]));
                return all;
              });
            },
            [&](const ir::Copy& each) { return copied(node, each); },
            [&](const ir::Contract&) { return all_elements(first.sum()); },
            [&](const ir::MatMul&) {
              const ElementFacts right = facts_[node.operands[1]].sum();
              ElementFacts all = first.sum();
              all.add(right);
              all.non_zeros = of_product(first.sum().non_zeros, right.non_zeros);
              return all_elements(all);
            },
            [&](const ir::Pool& each) {
              ElementFacts all = first.sum();
              if (each.role == ir::Pool::Role::max && each.geometry.taps() > 1)
                all.cross(value, 1, all.depends);
              return all_elements(all);
            },
            [&](const ir::Corners&) {
              // A linear blend of the corners has kinks. Smoothstep has a continuous slope.
              const bool smooth = network_.layers[graph_.parts()[node.part].layer].grid.smooth;
              ElementFacts all;
              for (const ir::Value axis : node.operands)
                all.cross(value, smooth ? 2 : 1, facts_[axis].sum().depends);
              return all_elements(all);
            },
            [&](const ir::Lookup&) {
              // An embedding jumps with its indexes. A grid's corners have no dependence to pass on.
              ElementFacts all = first.sum();
              all.cross(value, 0, all.depends);
              all.add(facts_[node.operands[1]].sum());
              return all_elements(all);
            },
            [&](const ir::Scan& each) { return scanned(value, each); },
            [](const ir::Terminal auto&) { return RowFacts{}; }},
        node.primitive);
  }

  /// A node that has a value at each step gets one set of facts, which covers all its steps.
  [[nodiscard]] RowFacts scanned(ir::Value value, const ir::Scan& scan) const {
    const ir::Node& node = graph_[value];
    // Starting from what the last pass found makes the facts only grow, so the passes come to an end.
    RowFacts row = facts_[value];
    row.elements.resize(node.width);
    std::vector<ir::Value> sources = node.operands;
    if (scan.next != none) sources.push_back(scan.next);
    for (const ir::Value source : sources) {
      const std::size_t width = graph_.width(source);
      for (std::size_t at = 0; at < std::max(width, node.width); ++at)
        row.elements[at % node.width].add(facts_[source][at % width]);
    }
    return row;
  }

  [[nodiscard]] RowFacts copied(const ir::Node& node, const ir::Copy& copy) const {
    RowFacts row{std::vector<ElementFacts>(node.width)};
    for (std::size_t k = 0; k < copy.pieces.size(); ++k) {
      const auto& [runs, length, from, to] = copy.pieces[k];
      for (std::size_t run = 0; run < runs; ++run) {
        for (std::size_t at = 0; at < length; ++at)
          row.elements[to.offset + run * to.stride + at] =
              facts_[node.operands[k]][from.offset + run * from.stride + at];
      }
    }
    return row;
  }

  using Examined = std::pair<expr::Program, std::vector<expr::Break>>;

  const ir::Graph& graph_;
  const FlatNetwork& network_;
  ir::Value x_;
  ir::Value y_;
  std::size_t order_;  ///< The highest order of any derivative.
  std::set<std::size_t> grid_parts_;
  std::vector<Examined> examined_;
  std::vector<MapChain> chains_;
  std::vector<RowFacts> facts_;
};

[[noreturn]] void refuse_break(const RowFormulas::Leaf& leaf, const ir::Part& part, std::size_t order,
                               bool is_zero) {
  constexpr std::array breaks{"jumps", "has kinks", "has jumps in its second derivative",
                              "has jumps in its third derivative"};
  fail(
      "{} passes through layer {} ({}), which {}. The derivative misses what happens there{}, so it would "
      "mislead. Use "
      "smooth layers, with an activation such as tanh",
      leaf.text, part.layer, part.name, breaks.at(order), is_zero ? " and is 0 everywhere else" : "");
}

/// Throws if `d` differentiates across a jump. This covers kinks too: a second derivative differentiates the
/// first, in which a kink has become a jump.
void check_continuous(const RowFormulas::Differentiated& part) {
  for (const expr::Break& each : expr::breaks_below(part.value, 1)) {
    if (std::ranges::none_of(each.inputs, [&](std::size_t input) { return part.varies[input]; })) continue;
    fail(
        "formula {}: a derivative by {} passes through a jump, or a second one through a kink such as that "
        "of abs. It "
        "misses what happens there, so it would mislead. Write that part smoothly, or give each side a term "
        "of its own",
        quote(part.formula), quote(part.variable));
  }
}

}  // namespace

void check_derivatives(const ir::Graph& graph, const FlatNetwork& network, const RowFormulas& formulas,
                       ir::Value x, ir::Value y) {
  for (const RowFormulas::Differentiated& part : formulas.differentiated) check_continuous(part);
  std::size_t order = 0;
  for (const RowFormulas::Leaf& leaf : formulas.leaves) order = std::max(order, leaf.by.size());
  if (order == 0) return;
  DerivativeTracer tracer(graph, network, x, y, order);
  std::map<std::vector<std::size_t>, RowFacts> traced;
  for (const RowFormulas::Leaf& leaf : formulas.leaves) {
    if (leaf.by.empty()) continue;
    if (!traced.contains(leaf.by)) traced[leaf.by] = tracer.trace(leaf.by);
    const ElementFacts& facts = traced[leaf.by][leaf.index];
    const StepSet all_steps = (1U << leaf.by.size()) - 1;
    const bool is_zero = (facts.non_zeros >> all_steps & 1U) == 0;
    if (facts.culprit != none)
      refuse_break(leaf, graph.parts()[graph[facts.culprit].part], facts.order, is_zero);
    if (is_zero) refuse_zero_derivative(leaf);
  }
}

void refuse_zero_derivative(const RowFormulas::Leaf& leaf) {
  fail(
      "{} is 0 everywhere in this network, whatever its weights. The output must depend on those inputs "
      "through a "
      "curved activation, such as tanh",
      leaf.text);
}

}  // namespace flatnet
