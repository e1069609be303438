#include "network/delay_lines.hpp"

#include "network/layers.hpp"

namespace flatnet {

DelayLines delay_lines(const FlatNetwork& network) {
  const std::vector<Layer>& layers = network.layers;
  // The taps of a convolution are a chain of delays, which share one line. The chains do not branch, so that
  // each value of a stream's state belongs to one layer.
  std::vector<std::size_t> follower(layers.size(), none);
  for (std::size_t index = 1; index < layers.size(); ++index) {
    const std::size_t source = layers[index].sources[0];
    if (layers[index].kind == LayerKind::delay && layers[source].kind == LayerKind::delay)
      follower[source] = std::min(follower[source], index);
  }
  DelayLines lines{std::vector<ir::Delay>(layers.size())};
  for (std::size_t first = 1; first < layers.size(); ++first) {
    if (layers[first].kind != LayerKind::delay || lines.of_layers[first].lag > 0) continue;
    std::size_t length = 0;
    for (std::size_t index = first; index != none; index = follower[index]) length += layers[index].steps;
    // With an odd number of cache lines for each unit, the units do not compete for the same cache sets.
    constexpr std::size_t cache_line = 16;
    const std::size_t earlier = round_up(length, cache_line);
    const std::size_t pitch = (earlier + delay_line_block) | cache_line;
    std::size_t lag = 0;
    for (std::size_t index = first; index != none; index = follower[index])
      lines.of_layers[index] = {lines.size + earlier, pitch, lag += layers[index].steps, index == first};
    lines.size += pitch * network.layer_shapes[first].step().size();
  }
  return lines;
}

FlatNetwork with_steps_as_rows(const FlatNetwork& network) {
  if (network.layer_shapes[0].steps == 0)
    return flatten(network.layer_shapes[0], network.layers, network.precision);
  // Only a sequence may be delayed, so the shapes are worked out with each such layer as a plain copy.
  std::vector<Layer> layers = network.layers;
  for (std::size_t index = 1; index < layers.size(); ++index) {
    if (layers[index].kind == LayerKind::delay || layers[index].kind == LayerKind::last_step)
      layers[index] = {.kind = LayerKind::reshape,
                       .sources = network.layers[index].sources,
                       .shape = network.layer_shapes[index].step()};
  }
  FlatNetwork rows = flatten(network.layer_shapes[0].step(), std::move(layers), network.precision);
  for (std::size_t index = 1; index < rows.layers.size(); ++index) {
    if (network.layers[index].kind == LayerKind::delay) rows.layers[index] = network.layers[index];
  }
  return rows;
}

}  // namespace flatnet
