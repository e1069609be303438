#include "network/network_graph.hpp"

#include "expr/activation.hpp"
#include "network/delay_lines.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

// A ReLU gives the same result after a max pool as before it, and has fewer elements to work on there.
void move_relus_after_pools(const FlatNetwork& network, std::vector<Activation>& activations) {
  std::vector<std::size_t> readers(network.layers.size());
  for (const Layer& layer : network.layers) {
    for (const std::size_t source : layer.sources) ++readers[source];
    if (layer.kind == LayerKind::state) ++readers[layer.next];
  }
  for (std::size_t index = 1; index < activations.size(); ++index) {
    const std::size_t source = network.layers[index].sources[0];
    if (network.layers[index].kind == LayerKind::max_pool && readers[source] == 1 &&
        expr::compile(activations[source]).is(expr::Op::relu)) {
      std::swap(activations[index], activations[source]);
    }
  }
}

}  // namespace

NetworkGraph::NetworkGraph(ir::Graph& graph, const FlatNetwork& network, const Options& options)
    : graph_(graph),
      network_(network),
      values_(has_sequences(network) ? network.layers.size() : options.last + 1) {
  std::vector<Activation> activations(values_.size());
  for (std::size_t index = 1; index < values_.size(); ++index) {
    if (has_activation(network.layers[index].kind) && (options.activate_last || index != options.last))
      activations[index] = network.layers[index].activation;
  }
  if (options.moves_relus) move_relus_after_pools(network, activations);
  const DelayLines lines = delay_lines(network);
  for (std::size_t index = 0; index < values_.size(); ++index) {
    if (index == 0 && options.inputs != none) {
      const std::size_t steps = network.layer_shapes[0].steps;
      values_[0].planar = steps > 0 ? graph.each_step(options.inputs, steps) : options.inputs;
      continue;
    }
    const Layer& layer = network.layers[index];
    const LayerType& type = type_of(layer.kind);
    graph.begin_part(index == 0 ? none : index, std::string(index == 0 ? "load" : type.name));
    const bool trainable = is_trained(layer.tied != 0 ? network.layers[layer.tied] : layer);
    const bool looks_up = options.reads_non_zeros && takes_non_zeros(network, index);
    LayerContext context{graph, network, values_, index, trainable, options.drops, looks_up};
    const bool delays_rows = layer.kind == LayerKind::delay && context.steps() == 0;
    values_[index] =
        delays_rows
            ? Layouts{.planar = graph.add(lines.of_layers[index], {context.planar()}, context.shape.size())}
            : type.graph(context);
    if (activations[index] == Activation()) continue;
    graph.begin_part(index, expr::describe(activations[index]));
    values_[index] = {.interleaved = graph.map(expr::compile(activations[index]),
                                               {values_[index].as_interleaved(graph, context.shape)})};
  }
  for (std::size_t index = 0; index < values_.size(); ++index) {
    const Layer& layer = network.layers[index];
    if (layer.kind == LayerKind::state)
      graph.feed_back(values_[index].planar,
                      values_[layer.next].as_planar(graph, network.layer_shapes[index]));
  }
}

std::vector<expr::Sign> activation_input_signs(const FlatNetwork& network) {
  std::vector<expr::Sign> signs(network.layers.size(), expr::Sign::any);
  if (std::ranges::count(network.layers, LayerKind::activation, &Layer::kind) == 0) return signs;
  ir::Graph graph;
  NetworkGraph layers(graph, network, {.last = signs.size() - 1});
  for (std::size_t index = 1; index < signs.size(); ++index) {
    const Layer& layer = network.layers[index];
    if (layer.kind == LayerKind::activation) signs[index] = graph[layers.planar(layer.sources[0])].sign;
  }
  return signs;
}

}  // namespace flatnet
