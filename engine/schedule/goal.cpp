#include "schedule/goal.hpp"

#include "ir/derivatives.hpp"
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

RowLosses add_losses(ir::Graph& graph, const FlatNetwork& network, const Goal& goal,
                     NetworkGraph::Options options) {
  const std::size_t output = options.last;
  // A formula is in the user's units. The cross-entropies work on logits.
  const bool scaled = has_output_scaling(network) && goal.loss.kind != Loss::formula && !goal.row_loss;
  if (scaled || goal.loss.kind == Loss::cross_entropy) options.last = network.layers[output].sources[0];
  options.activate_last = goal.loss.kind != Loss::binary_cross_entropy;
  NetworkGraph layers(graph, network, options);
  graph.begin_part(none, "loss");
  if (goal.row_loss) {
    const ir::Value losses = goal.row_loss(graph, layers.planar(0), layers.planar(output));
    return {losses, losses};
  }
  if (goal.with_outputs) store_outputs(graph, layers.planar(options.last));
  const Shape shape = network.layer_shapes[options.last];
  const ir::Value predictions = layers.interleaved(options.last);
  const ir::Lines row{1, shape.size() + (goal.weighted ? 1 : 0)};
  const ir::Value loaded = load_targets(graph, row.length);
  const ir::Value targets =
      graph.transpose(graph.slice(loaded, row, {0, shape.size()}), shape.channels, shape.pixels());
  const ir::Value weight = goal.weighted ? graph.slice(loaded, row, {shape.size(), 1}) : none;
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
                                      .moves_relus = moves_relus && goal.purpose != Purpose::layer_values};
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
  NetworkGraph layers(graph, network, options);
  graph.begin_part(none, "store");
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
