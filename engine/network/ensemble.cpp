#include "network/ensemble.hpp"

#include <fmt/format.h>

namespace flatnet {
namespace {

std::size_t last_before_end(const FlatNetwork& network) {
  std::size_t layer = network.layers.size() - 1;
  while (layer > 0 && network.layers[layer].kind != LayerKind::dense &&
         network.layers[layer].kind != LayerKind::add)
    --layer;
  return layer;
}

}  // namespace

Network ensemble_of(std::span<const Network> members) {
  if (members.size() == 1) return members[0];
  const FlatNetwork& first = members[0].flat();
  std::vector<Layer> layers{first.layers[0]};
  std::vector<double> weights;
  // Appends the layers from `begin` up to `end`, and renumbers their sources. Source 0 stays the input.
  const auto append = [&](const FlatNetwork& from, std::size_t begin, std::size_t end) {
    const std::size_t shift = layers.size() - begin;
    for (std::size_t index = begin; index < end; ++index) {
      for (std::size_t& source : layers.emplace_back(from.layers[index]).sources)
        source += source == 0 ? 0 : shift;
    }
    weights.insert(weights.end(), from.weights.begin() + from.weight_index[begin],
                   from.weights.begin() + from.weight_index[end]);
  };
  for (const Network& member : members) {
    const std::size_t sum = layers.size() - 1;
    append(member.flat(), 1, last_before_end(member.flat()) + 1);
    if (sum > 0) layers.push_back({.kind = LayerKind::add, .sources = {layers.size() - 1, sum}});
  }
  layers.push_back({.kind = LayerKind::activation,
                    .sources = {layers.size() - 1},
                    .activation = fmt::format("x / {}", members.size())});
  append(first, last_before_end(first) + 1, first.layers.size());
  Network ensemble(first.layer_shapes[0], std::move(layers), std::move(weights), first.precision);
  ensemble.set_labels(members[0].labels());
  ensemble.set_input_range(members[0].input_range());
  return ensemble;
}

}  // namespace flatnet
