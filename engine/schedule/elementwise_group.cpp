#include "schedule/elementwise_group.hpp"

#include <algorithm>

#include "schedule/thresholds.hpp"

namespace flatnet {

bool ElementwiseGroup::is_uniform(const ir::Graph& graph, ir::Value value) {
  const ir::Node& node = graph[value];
  if (node.as<ir::Parameter>() || node.as<ir::Scalar>()) return true;
  const auto is_leaf = [&](ir::Value each) {
    return graph[each].operands.empty() && is_uniform(graph, each);
  };
  return node.as<ir::Map>() && std::ranges::all_of(node.operands, is_leaf);
}

void ElementwiseGroup::start_from(ir::Value sum) {
  reads_ = {{sum, Read::Access::element}};
  results_ = {{sum, known_[sum] = formula_.input(0)}};
}

bool ElementwiseGroup::fits(ir::AxisView axis, std::size_t operands, std::size_t nodes) const {
  return axis.size() == axis_.size() && (axis.length == 1 || axis_.length == 1 || axis == axis_) &&
         reads_.size() + operands <= most_operands && results_.size() < most_operands &&
         nodes_ + nodes <= thresholds::fused_nodes;
}

bool ElementwiseGroup::computes(ir::Value value) const {
  return std::ranges::any_of(results_,
                             [&](const Result& each) { return each.value == value && !each.reduction; });
}

expr::Id ElementwiseGroup::read(ir::Value value, Read::Access access) {
  reads_.push_back({value, access});
  return formula_.input(reads_.size() - 1);
}

expr::Id ElementwiseGroup::formula_of(ir::Value value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  const ir::Node& node = graph_[value];
  expr::Id formula = 0;
  if (const auto* scalar = node.as<ir::Scalar>()) {
    formula = formula_.scalar(static_cast<std::size_t>(scalar->name));
  } else if (node.as<ir::Parameter>()) {
    formula = read(value, Read::Access::parameter);
  } else if (node.as<ir::Broadcast>() && node.as<ir::Broadcast>()->axis == axis_) {
    formula = read(node.operands[0], Read::Access::slice);
  } else if (is_uniform(graph_, value)) {
    std::vector<expr::Id> inputs(node.operands.size());
    std::ranges::transform(node.operands, inputs.begin(), [&](ir::Value each) { return formula_of(each); });
    formula = formula_.call(node.as<ir::Map>()->program, inputs)[0];
  } else {
    formula = read(value, Read::Access::element);
  }
  return known_[value] = formula;
}

void ElementwiseGroup::add(ir::Value value, const std::vector<ir::Value>& operands, ir::AxisView axis) {
  if (axis.length > 1) axis_ = axis;
  std::vector<expr::Id> inputs(operands.size());
  std::ranges::transform(operands, inputs.begin(), [&](ir::Value each) { return formula_of(each); });
  if (const auto* reduction = graph_[value].as<ir::Reduction>()) {
    results_.push_back({value, inputs[0], reduction->kind});
  } else if (operands[0] == value) {
    results_.push_back({value, inputs[0]});
  } else {
    const expr::Program& program = graph_[value].as<ir::Map>()->program;
    nodes_ += program.nodes.size();
    results_.push_back({value, known_[value] = formula_.call(program, inputs)[0]});
  }
}

void ElementwiseGroup::complete(Step& step, const std::vector<bool>& needed) const {
  auto* const product = std::get_if<FusedProduct>(&step.operation);
  FusedMap map{{}, axis_};
  std::vector<Result> written;
  std::ranges::copy_if(results_, std::back_inserter(written),
                       [&](const Result& each) { return needed[each.value]; });
  if (product != nullptr && written[0].value == results_[0].value)
    std::ranges::rotate(written, written.begin() + 1);
  std::vector<expr::Id> outputs;
  for (const Result& result : written) {
    step.out.push_back({result.value, graph_.width(result.value)});
    outputs.push_back(result.formula);
    map.reductions.push_back(result.reduction);
  }
  expr::Graph ordered;
  std::vector<expr::Id> inputs(reads_.size());
  std::size_t next = 0;
  for (const bool parameters : {false, true}) {
    for (std::size_t k = 0; k < reads_.size(); ++k) {
      const auto [value, access] = reads_[k];
      if ((access == Read::Access::parameter) != parameters) continue;
      inputs[k] = ordered.input(next++);
      if (parameters) map.parameters.push_back(graph_[value].as<ir::Parameter>()->weights);
      if (parameters || (product != nullptr && k == 0)) continue;
      step.in.push_back({value, graph_.width(value)});
      map.broadcast.push_back(access == Read::Access::slice);
    }
  }
  map.program = ordered.program(ordered.call(formula_.program(outputs), inputs));
  if (product != nullptr) {
    product->epilogue = std::move(map.program);
  } else {
    step.operation = std::move(map);
  }
}

}  // namespace flatnet
