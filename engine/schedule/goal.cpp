#include "schedule/goal.hpp"

#include "ir/derivatives.hpp"
#include "network/derivative_checks.hpp"
#include "network/formula_graph.hpp"
#include "network/layers.hpp"
#include "network/network_graph.hpp"

namespace flatnet {
namespace {

void store_outputs(ir::Graph& graph, ir::Value y) { graph.add(ir::Store{ir::Store::Port::outputs}, {y}); }

void store_derivatives(ir::Graph& graph, ir::Value derivatives, ir::Runs to = {1, 0}) {
  graph.add(ir::Store{ir::Store::Port::derivatives, to}, {derivatives});
}

ir::Value load_targets(ir::Graph& graph, std::size_t width) {
  return graph.add(ir::Load{ir::Load::Port::targets}, {}, width);
}

/// A pass costs the same either way, so it starts from the narrower end.
void add_jacobian(ir::Graph& graph, ir::Value x, ir::Value y) {
  const std::size_t inputs = graph.width(x);
  const bool forward = inputs < graph.width(y);
  const std::size_t passes = graph.width(forward ? x : y);
  graph.begin_part(none, fmt::format("Jacobian, {} {} passes", passes, forward ? "forward" : "reverse"));
  const ir::Value direction = graph.add(ir::Load{ir::Load::Port::direction}, {}, passes);
  if (forward) return store_derivatives(graph, ir::jvp(graph, y, x, direction), {inputs, 1});
  store_derivatives(graph, ir::vjp(graph, y, direction, {x}), {1, inputs});
}

std::vector<ir::Value> add_formulas(ir::Graph& graph, const FlatNetwork& network, const Goal& goal,
                                    NetworkGraph& layers) {
  const ir::Value y = layers.planar(network.layers.size() - 1);
  check_derivatives(graph, network, *goal.formulas, layers.planar(0), y);
  return formula_values(graph, *goal.formulas, layers.planar(0), y, network.weight_index.back());
}

/// The rows of the job's targets. They end in the row's weight if the goal is weighted.
ir::Lines target_row(const FlatNetwork& network, const Goal& goal) {
  return {1, (goal.classes ? 1U : network.layer_counts.back()) + (goal.weighted ? 1U : 0U)};
}

ir::Value one_hot(ir::Graph& graph, ir::Value number, std::size_t classes) {
  const ir::Value places = graph.add(ir::Constant{}, {}, classes);
  return graph.map("place == number", {{"place", places}, {"number", graph.broadcast(number, {1, classes})}});
}

/// Of the squared errors, a row's targets matter here only for its weight.
ir::Value add_residuals(ir::Graph& graph, const FlatNetwork& network, const Goal& goal,
                        NetworkGraph::Options options) {
  if (!goal.formulas && has_output_scaling(network)) options.last = network.layers[options.last].sources[0];
  NetworkGraph layers(graph, network, options);
  graph.begin_part(none, "residuals");
  if (goal.formulas) return graph.concat(add_formulas(graph, network, goal, layers), 1);
  const ir::Value y = layers.planar(options.last);
  if (!goal.weighted) return y;
  const ir::Lines row = target_row(network, goal);
  const ir::Value weight = graph.slice(load_targets(graph, row.length), row, {row.length - 1, 1});
  return graph.map("y * sqrt(weight)", {{"y", y}, {"weight", graph.broadcast(weight, {1, graph.width(y)})}});
}

void add_weight_jacobian(ir::Graph& graph, ir::Value residuals, const std::vector<Range>& trainable) {
  std::map<std::size_t, ir::Value> parts;
  const ir::Value direction = graph.add(ir::Load{ir::Load::Port::direction}, {}, graph.width(residuals));
  ir::vjp(graph, residuals, direction, {.weights = true, .each_row = &parts});
  const std::size_t count = total_count(trainable);
  ir::Copy copy;
  std::vector<ir::Value> operands;
  for (const auto& [first_weight, part] : parts) {
    std::size_t place = 0;
    for (const Range range : trainable)
      place += std::min(range.count, first_weight - std::min(first_weight, range.start));
    copy.pieces.push_back({1, graph.width(part), {graph.width(part), 0}, {count, place}});
    operands.push_back(part);
  }
  store_derivatives(graph, graph.add(copy, operands, count), {1, count});
}

RowLosses add_losses(ir::Graph& graph, const FlatNetwork& network, const Goal& goal,
                     NetworkGraph::Options options) {
  const std::size_t output = options.last;
  // A formula is in the user's units. The cross-entropies work on logits.
  const bool scaled = has_output_scaling(network) && goal.loss.kind != Loss::formula && !goal.formulas;
  if (scaled || goal.loss.kind == Loss::cross_entropy) options.last = network.layers[output].sources[0];
  options.activate_last = goal.loss.kind != Loss::binary_cross_entropy;
  NetworkGraph layers(graph, network, options);
  graph.begin_part(none, "loss");
  if (goal.formulas) {
    ir::Value losses = none;
    for (const ir::Value residual : add_formulas(graph, network, goal, layers)) {
      losses = losses == none ? graph.map("r * r", {{"r", residual}})
                              : graph.map("sum + r * r", {{"sum", losses}, {"r", residual}});
    }
    return {losses, losses};
  }
  if (goal.with_outputs) store_outputs(graph, layers.planar(options.last));
  const Shape shape = network.layer_shapes[options.last];
  const ir::Value predictions = layers.interleaved(options.last);
  const ir::Lines row = target_row(network, goal);
  const ir::Value loaded = load_targets(graph, row.length);
  const ir::Value given = graph.slice(loaded, row, {0, goal.classes ? 1 : shape.size()});
  const ir::Value targets = graph.transpose(goal.classes ? one_hot(graph, given, shape.size()) : given,
                                            shape.channels, shape.pixels());
  const ir::Value weight = goal.weighted ? graph.slice(loaded, row, {row.length - 1, 1}) : none;
  const auto scaling_weights = [&](std::size_t start) {
    return graph.add(ir::Parameter{{network.weight_index[output] + start, shape.channels}, false}, {},
                     shape.size());
  };
  std::optional<OutputScaling> scaling;
  if (scaled) scaling = {scaling_weights(0), scaling_weights(shape.channels)};
  const RowLosses losses = loss_graph(graph, goal.loss, predictions, targets, scaling);
  if (!goal.weighted) return losses;
  const auto weighed = [&](ir::Value loss) {
    return graph.map("loss * weight", {{"loss", loss}, {"weight", weight}});
  };
  return {weighed(losses.trained), weighed(losses.reported)};
}

}  // namespace

ir::Graph graph_for(const FlatNetwork& network, const Goal& goal, bool moves_relus) {
  const NetworkGraph::Options options{.last = network.layers.size() - 1,
                                      .drops = goal.purpose == Purpose::training || goal.dropout,
                                      .moves_relus = moves_relus && goal.purpose != Purpose::layer_values,
                                      .reads_non_zeros = goal.reads_non_zeros()};
  ir::Graph graph;
  if (goal.has_loss()) {
    const RowLosses losses = add_losses(graph, network, goal, options);
    const bool trains = goal.purpose == Purpose::training;
    graph.add(ir::Store{ir::Store::Port::losses},
              {trains ? losses.trained : losses.reported, losses.reported});
    if (trains)
      ir::vjp(graph, losses.trained, graph.add(ir::Scalar{ir::Scalar::Name::loss_scale}, {}, 1),
              {.weights = true});
    return graph;
  }
  if (goal.purpose == Purpose::weight_jacobian) {
    add_weight_jacobian(graph, add_residuals(graph, network, goal, options),
                        trainable_weights(network, goal.unknowns));
    return graph;
  }
  NetworkGraph layers(graph, network, options);
  graph.begin_part(none, "store");
  if (goal.formulas) {
    store_outputs(graph, graph.concat(add_formulas(graph, network, goal, layers), 1));
    return graph;
  }
  if (goal.purpose == Purpose::layer_values) {
    std::vector<ir::Value> all(network.layers.size());
    for (std::size_t layer = 0; layer < all.size(); ++layer) all[layer] = layers.planar(layer);
    store_outputs(graph, graph.concat(all, 1));
    return graph;
  }
  const ir::Value x = layers.planar(0);
  const ir::Value y = layers.planar(options.last);
  const bool pulls_back = goal.purpose == Purpose::input_gradient || goal.purpose == Purpose::weight_gradient;
  if (!pulls_back || goal.with_outputs) store_outputs(graph, y);
  if (goal.purpose == Purpose::jacobian) add_jacobian(graph, x, y);
  if (!pulls_back) return graph;
  const bool to_inputs = goal.purpose == Purpose::input_gradient || goal.with_input_gradient;
  const ir::Value by_inputs = ir::vjp(graph, y, load_targets(graph, graph.width(y)),
                                      {to_inputs ? x : none, goal.purpose == Purpose::weight_gradient});
  if (to_inputs) store_derivatives(graph, by_inputs);
  // Behind a step function every derivative is 0, and a plan must still have something to do.
  if (!graph.has_effects()) graph.add(ir::Accumulate{{0, 1}}, {graph.constant(0, 1)});
  return graph;
}

}  // namespace flatnet
