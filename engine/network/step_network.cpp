#include "network/step_network.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

/// Says what the steps that a layer joins are needed for, since an import adds such a layer unasked.
std::string use_of_joined_steps(const FlatNetwork& network, std::size_t joined) {
  for (std::size_t index = joined + 1; index < network.layers.size(); ++index) {
    const Layer& layer = network.layers[index];
    if (std::ranges::count(layer.sources, joined) == 0) continue;
    joined = index;
    if (type_of(layer.kind).effect == Effect::moves) continue;
    if (layer.kind == LayerKind::convolution)
      return fmt::format("for layer {} (convolution), which is no causal convolution", index);
    return fmt::format("for layer {} ({})", index, to_string(layer.kind));
  }
  return "to give it as one row";
}

/// Returns why a layer cannot be streamed, or "" if it can. After `last_step` a stream gives what the
/// window would give if it ended at the present step.
std::string obstacle_to_streaming(const FlatNetwork& network, std::size_t index) {
  const Layer& layer = network.layers[index];
  const auto is_plain = [&](std::size_t source) { return network.layer_shapes[source].steps == 0; };
  if (layer.kind == LayerKind::last_step && layer.reverse)
    return "it takes a window's first step, and a stream has no windows";
  if (type_of(layer.kind).has(Attribute::reverse) && layer.reverse)
    return "it goes through the sequence backwards";
  if (layer.kind == LayerKind::join_steps)
    return "it needs the whole sequence " + use_of_joined_steps(network, index);
  if (layer.kind == LayerKind::split_steps) return "it spreads one row over the steps of a window";
  if (layer.kind == LayerKind::attention)
    return layer.causal ? "it needs all the earlier steps" : "it needs the whole sequence";
  const auto plain = std::ranges::find_if(layer.sources, is_plain);
  if (network.layer_shapes[index].steps == 0 || plain == layer.sources.end()) return {};
  if (layer.kind == LayerKind::state)
    return fmt::format("it starts at layer {}, but a stream starts at 0, or at a state that you set", *plain);
  return fmt::format("it hands layer {}, which belongs to the whole window, to its earlier steps", *plain);
}

}  // namespace

bool has_state_but_no_window(const FlatNetwork& network) {
  if (network.layer_shapes[0].steps != 1) return false;
  for (std::size_t index = 1; index < network.layers.size(); ++index) {
    if (!obstacle_to_streaming(network, index).empty()) return false;
  }
  return std::ranges::any_of(network.layers, is_memory);
}

std::vector<Memory> memories_of(const FlatNetwork& network) {
  std::vector<Memory> memories;
  for (std::size_t index = 1; network.layer_shapes[0].steps > 0 && index < network.layers.size(); ++index) {
    const Layer& layer = network.layers[index];
    if (const std::string reason = obstacle_to_streaming(network, index); !reason.empty())
      fail("layer {} ({}) cannot be streamed: {}", index, to_string(layer.kind), reason);
    if (is_memory(layer))
      memories.push_back(
          {network.layer_shapes[index].step().size(), layer.kind == LayerKind::delay ? layer.steps : 1});
  }
  return memories;
}

StepNetwork step_network(const Network& network) {
  const FlatNetwork& flat = network.flat();
  if (flat.layer_shapes[0].steps == 0) return {network};
  std::vector<Memory> memories = memories_of(flat);
  std::vector<Layer> layers(1);
  std::size_t taken = 0;
  const auto add = [&](Layer layer) {
    layers.push_back(std::move(layer));
    return layers.size() - 1;
  };
  const auto take_inputs = [&](Shape shape) {
    Layer select{.kind = LayerKind::select, .sources = {0}, .places = std::vector<std::size_t>(shape.size())};
    std::iota(select.places.begin(), select.places.end(), std::exchange(taken, taken + shape.size()));
    const std::size_t values = add(std::move(select));
    return shape.pixels() == 1 ? values
                               : add({.kind = LayerKind::reshape, .sources = {values}, .shape = shape});
  };
  std::vector<std::size_t> numbers(flat.layers.size());
  for (std::size_t index = 1; index < flat.layers.size(); ++index) {
    if (is_memory(flat.layers[index])) numbers[index] = take_inputs(flat.layer_shapes[index].step());
  }
  const std::size_t memory_width = taken;
  numbers[0] = take_inputs(flat.layer_shapes[0].step());
  for (std::size_t index = 1; index < flat.layers.size(); ++index) {
    Layer layer = flat.layers[index];
    if (is_memory(layer)) continue;
    for (std::size_t& source : layer.sources) source = numbers[source];
    if (layer.tied != 0) layer.tied = numbers[layer.tied];
    numbers[index] = layer.kind == LayerKind::last_step ? layer.sources[0] : add(std::move(layer));
  }
  Layer results{.kind = LayerKind::concat};
  const auto give = [&](std::size_t index) {
    results.sources.push_back(add({.kind = LayerKind::flatten, .sources = {numbers[index]}}));
  };
  for (const Layer& layer : flat.layers) {
    if (is_memory(layer)) give(layer.kind == LayerKind::state ? layer.next : layer.sources[0]);
  }
  give(flat.layers.size() - 1);
  if (results.sources.size() > 1) add(std::move(results));
  return {{{taken}, std::move(layers), flat.weights, flat.precision}, std::move(memories), memory_width};
}

}  // namespace flatnet
