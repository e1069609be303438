#include "network/formula_graph.hpp"

#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "ir/derivatives.hpp"
#include "network/derivative_checks.hpp"

namespace flatnet {
namespace {

using Kind = RowFormulas::Leaf::Kind;
/// The inputs by which a value is differentiated, in rising order. Each derivative is built from the one that
/// lacks its last input.
using Order = std::vector<std::size_t>;

/// Returns the derivatives that forward mode must carry through the network to give these leaves.
/// With `steps_left_out` of 1, each leaf's last step is left to reverse mode.
std::set<Order> carried_for(std::span<const RowFormulas::Leaf> leaves, std::size_t steps_left_out) {
  std::set<Order> carried{{}};
  for (const RowFormulas::Leaf& leaf : leaves) {
    for (Order order = leaf.by; order.size() > steps_left_out; order.pop_back())
      carried.emplace(order.begin(), order.end() - static_cast<std::ptrdiff_t>(steps_left_out));
  }
  return carried;
}

ir::Value element_of(ir::Graph& graph, ir::Value row, std::size_t place) {
  return graph.slice(row, {1, graph.width(row)}, {place, 1});
}

/// Builds the derivatives of a network's outputs by its inputs, in whichever mode takes fewer passes. In
/// forward mode, each derivative costs a pass. In reverse mode, one pass gives an output's derivatives by all
/// the inputs, and higher orders are forward derivatives of that pass.
class OutputDerivatives {
 public:
  /// `passes` counts the passes through the network, over all the points that the formulas take it at.
  OutputDerivatives(ir::Graph& graph, std::span<const RowFormulas::Leaf> leaves, ir::Value x, ir::Value y,
                    std::size_t& passes)
      : graph_(graph), x_(x), y_(y) {
    for (const RowFormulas::Leaf& leaf : leaves) {
      if (!leaf.by.empty()) gradients_[leaf.index] = none;
    }
    std::set<Order> carried = carried_for(leaves, 0);
    if (std::set<Order> fewer = carried_for(leaves, 1);
        (1 + gradients_.size()) * fewer.size() < carried.size()) {
      carried = std::move(fewer);
      for (auto& [output, gradient] : gradients_)
        gradient = ir::vjp(graph, y, unit(output, graph.width(y)), {x});
    } else {
      gradients_.clear();
    }
    passes += carried.size() * (1 + gradients_.size());
    if (passes > limits::derivatives)
      fail("the formulas need {} passes through the network; the limit is {}", passes, limits::derivatives);
    // All the derivatives pass one layer before any goes on, so that the layer's element-wise work fuses into
    // one step.
    for (ir::Value value = x + 1, end = graph.size(); value < end; ++value) {
      for (const Order& order : carried) forward(value, order);
    }
  }

  ir::Value of(const RowFormulas::Leaf& leaf) {
    const bool in_reverse = !leaf.by.empty() && !gradients_.empty();
    const ir::Value row = in_reverse
                              ? forward(gradients_[leaf.index], std::span(leaf.by).first(leaf.by.size() - 1))
                              : forward(y_, leaf.by);
    if (row == none ||
        (graph_[row].as<ir::Map>() && graph_[row].as<ir::Map>()->program.nodes == std::vector{expr::Node{}}))
      refuse_zero_derivative(leaf);
    return element_of(graph_, row, in_reverse ? leaf.by.back() : leaf.index);
  }

 private:
  ir::Value unit(std::size_t place, std::size_t width) {
    const ir::Value one = graph_.constant(1, 1);
    return width == 1 ? one : graph_.add(ir::Copy{{{1, 1, {1, 0}, {width, place}}}}, {one}, width);
  }

  ir::Value forward(ir::Value value, std::span<const std::size_t> order) {
    for (const std::size_t input : order) {
      auto along = directions_.find(input);
      if (along == directions_.end())
        along = directions_.try_emplace(input, graph_, x_, unit(input, graph_.width(x_))).first;
      value = along->second.of(value);
    }
    return value;
  }

  ir::Graph& graph_;
  ir::Value x_;
  ir::Value y_;
  std::map<std::size_t, ir::Value> gradients_;  ///< Each output's gradient, if reverse mode is used.
  std::map<std::size_t, ir::Tangents> directions_;
};

/// Whether each node's value goes into an operation that may leave it unused, such as a choice.
std::vector<bool> guarded_nodes(const expr::Program& program) {
  using enum expr::Op;
  std::vector<bool> guarded(program.nodes.size());
  for (std::size_t id = guarded.size(); id-- > 0;) {
    const expr::Node& node = program.nodes[id];
    if (!guarded[id] && node.op != select && node.op != min && node.op != max && node.op != relu) continue;
    for (const expr::Id operand : node.reads()) guarded[operand] = true;
  }
  return guarded;
}

/// Adds one formula. A step can read only a few slots, so a formula of many leaves becomes one map for each
/// of its operations.
ir::Value formula_value(ir::Graph& graph, const expr::Program& program,
                        const std::vector<ir::Value>& leaves) {
  constexpr std::size_t most_leaves = 8;
  expr::Program lean = program;
  if (std::vector<ir::Value> read = lean.drop_unread_inputs(); read.size() <= most_leaves) {
    for (ir::Value& each : read) each = leaves[each];
    return read.empty() ? graph.constant(lean.nodes.back().value, 1) : graph.map(lean, read);
  }
  const std::vector<bool> guarded = guarded_nodes(program);
  std::vector<ir::Value> values;
  for (const expr::Node& node : program.nodes) {
    if (arity(node.op) == 0) {
      values.push_back(node.op == expr::Op::input ? leaves[node.index] : none);
      continue;
    }
    expr::Graph expression;
    std::array<expr::Id, 3> ids{};
    std::vector<ir::Value> operands;
    for (std::size_t k = 0; k < arity(node.op); ++k) {
      const expr::Id operand = node.operands.at(k);
      ids.at(k) = values[operand] == none ? expression.constant(program.nodes[operand].value)
                                          : expression.input(operands.size());
      if (values[operand] != none) operands.push_back(values[operand]);
    }
    values.push_back(graph.map(expression.program({expression.apply(node.op, ids[0], ids[1], ids[2])}),
                               operands, guarded[values.size()]));
  }
  return values[program.outputs[0]];
}

std::vector<ir::Value> values_of(ir::Graph& graph, const expr::Program& program,
                                 const std::vector<ir::Value>& leaves) {
  expr::Graph expression;
  std::vector<ir::Value> values;
  for (const expr::Id result : expression.call(program, expression.inputs(program.input_count())))
    values.push_back(formula_value(graph, expression.program({result}), leaves));
  return values;
}

}  // namespace

FormulaValues add_formulas(ir::Graph& graph, const FlatNetwork& network, const RowFormulas& formulas,
                           NetworkGraph::Options options) {
  std::map<std::size_t, OutputDerivatives> derivatives;
  std::size_t passes = 0;
  const auto add_layers = [&](std::size_t site) {
    NetworkGraph layers(graph, network, options);
    graph.begin_part(none, "formulas");
    const ir::Value x = site == 0 ? layers.planar(0) : options.inputs;
    const ir::Value y = layers.planar(network.layers.size() - 1);
    if (site == 0) check_derivatives(graph, network, formulas, x, y);
    std::vector<RowFormulas::Leaf> own;
    std::ranges::copy_if(formulas.leaves, std::back_inserter(own),
                         [&](const RowFormulas::Leaf& leaf) { return leaf.site == site; });
    derivatives.try_emplace(site, graph, own, x, y, passes);
    return x;
  };
  const ir::Value x = add_layers(0);
  const ir::Value targets = formulas.target_width() == 0
                                ? none
                                : graph.add(ir::Load{ir::Load::Port::targets}, {}, formulas.target_width());
  std::vector<ir::Value> leaves;
  const auto value_of = [&](const RowFormulas::Leaf& leaf) {
    switch (leaf.kind) {
      case Kind::input: return element_of(graph, x, leaf.index);
      case Kind::column: return element_of(graph, targets, leaf.index);
      case Kind::mean: return element_of(graph, targets, formulas.columns.size() + leaf.index);
      case Kind::unknown:
        return graph.add(ir::Parameter{{network.weight_index.back() + leaf.index, 1}}, {}, 1);
      case Kind::output: break;
    }
    if (!derivatives.contains(leaf.site)) {
      // Derivatives are taken by this node, so it must be a new one even for a single input.
      ir::Copy copy;
      const std::size_t width = graph.width(x);
      for (std::size_t input = 0; input < width; ++input)
        copy.pieces.push_back({1, 1, {1, 0}, {width, input}});
      options.inputs = graph.add(copy, values_of(graph, formulas.sites[leaf.site - 1], leaves), width);
      add_layers(leaf.site);
    }
    return derivatives.at(leaf.site).of(leaf);
  };
  for (const RowFormulas::Leaf& leaf : formulas.leaves) leaves.push_back(value_of(leaf));
  FormulaValues values{values_of(graph, formulas.program, leaves)};
  const std::vector<ir::Value> averaged = values_of(graph, formulas.averaged, leaves);
  for (std::size_t k = 0; k < averaged.size(); ++k) {
    const ir::Value slope = element_of(graph, targets, formulas.columns.size() + averaged.size() + k);
    const ir::Value part = graph.map("slope * value", {{"slope", slope}, {"value", averaged[k]}});
    values.through_means = k == 0 ? part : graph.map("a + b", {{"a", values.through_means}, {"b", part}});
  }
  return values;
}

}  // namespace flatnet
