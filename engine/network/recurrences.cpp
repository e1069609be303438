#include "network/recurrences.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "layers/layer_type.hpp"

namespace flatnet {
namespace {

/// Tarjan's search for strongly connected components.
class RecurrenceSearch {
 public:
  RecurrenceSearch(std::span<const Layer> layers, std::span<const Shape> shapes)
      : layers_(layers), shapes_(shapes), places_(layers.size(), unvisited) {
    for (std::size_t index = 0; index < layers.size(); ++index) visit(index);
  }

  std::vector<std::vector<std::size_t>> groups;

 private:
  static constexpr std::size_t grouped = none;
  static constexpr std::size_t unvisited = none - 1;

  /// Returns the lowest place on the stack that the layer depends on.
  std::size_t visit(std::size_t index) {
    if (places_[index] != unvisited) return places_[index];
    const std::size_t place = places_[index] = stack_.size();
    stack_.push_back(index);
    std::size_t lowest = place;
    for (const std::size_t used : layers_used_by(layers_[index], shapes_))
      lowest = std::min(lowest, visit(used));
    if (lowest < place) return lowest;
    auto& group = groups.emplace_back(stack_.begin() + static_cast<std::ptrdiff_t>(place), stack_.end());
    stack_.resize(place);
    std::ranges::sort(group);
    for (const std::size_t member : group) places_[member] = grouped;
    return grouped;
  }

  std::span<const Layer> layers_;
  std::span<const Shape> shapes_;
  std::vector<std::size_t> places_;  ///< Where each layer is on the stack.
  std::vector<std::size_t> stack_;
};

/// Only a state uses a later layer, so a recurrence's first layer is one.
void check_one_pass_suffices(std::span<const Layer> layers, std::span<const std::size_t> recurrence) {
  const std::size_t state = recurrence[0];
  for (const std::size_t index : recurrence) {
    const Layer& layer = layers[index];
    if (!type_of(layer.kind).crosses_steps) continue;
    if (layer.kind != LayerKind::state && layer.kind != LayerKind::delay)
      fail("layer {} ({}) needs a whole sequence, so it cannot be in the recurrence of layer {} (state)",
           index, to_string(layer.kind), state);
    if ((layer.kind == LayerKind::state && layer.reverse) != layers[state].reverse)
      fail("layers {} (state) and {} ({}) are in one recurrence, but take the steps in opposite directions",
           state, index, to_string(layer.kind));
  }
}

}  // namespace

std::vector<std::size_t> layers_used_by(const Layer& layer, std::span<const Shape> shapes) {
  if (layer.kind != LayerKind::state) return layer.sources;
  if (shapes[layer.sources[0]].steps > 0) return {layer.next};
  return {layer.sources[0], layer.next};
}

std::vector<std::vector<std::size_t>> group_recurrences(std::span<const Layer> layers,
                                                        std::span<const Shape> shapes) {
  std::vector<std::vector<std::size_t>> groups = RecurrenceSearch(layers, shapes).groups;
  for (const std::vector<std::size_t>& group : groups) {
    if (group.size() > 1) check_one_pass_suffices(layers, group);
  }
  return groups;
}

}  // namespace flatnet
