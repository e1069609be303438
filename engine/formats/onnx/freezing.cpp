// Freezes the layers in which training would lose the file's structure, and says why.
#include <algorithm>
#include <map>

#include "core/fail.hpp"
#include "formats/onnx/pending_layers.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {
namespace {

/// For each tensor, the `ParameterUse::place`s at which it becomes weights, and the slice that each takes.
using Places = std::map<std::string, std::map<std::size_t, TensorOrigin>>;

bool overlap(const TensorOrigin& a, const TensorOrigin& b) {
  return a.whole == 0 || b.whole == 0 || a.name != b.name || a.axis != b.axis ||
         (a.start < b.start + b.dims[b.axis] && b.start < a.start + a.dims[a.axis]);
}

/// Whether some of the values that a place takes of a tensor are also taken at another.
bool is_shared(const Places::mapped_type& places, std::size_t place) {
  return std::ranges::any_of(places, [&](const auto& other) {
    return other.first != place && overlap(other.second, places.at(place));
  });
}

/// Returns why training cannot treat a use as free weights, or "" if it can.
std::string obstacle_in(const ParameterUse& use, const Places& places, const FileParameters& parameters) {
  using enum ParameterUse::Kind;
  const std::string name = quote(use.tensor);
  if (use.kind == constrained) return fmt::format("its weights are worked out from {}", name);
  if (use.kind == repeated) return fmt::format("it has several copies of {}", name);
  if (use.kind == absorbed || parameters.maybe_merged.contains(use.tensor)) return {};
  if (parameters.read_as_fixed.contains(use.tensor))
    return fmt::format("a constant is worked out from its tensor {}", name);
  if (is_shared(places.at(use.tensor), use.place))
    return fmt::format("it shares {} with a layer that is not just like it", name);
  return {};
}

/// Whether the layer trains both a factor and a shift for each channel, where the file has only one of the
/// two.
bool has_added_weights(const PendingLayer& each) {
  const auto is_elsewhere = [&](const ParameterUse& use) { return use.place != each.uses[0].place; };
  return each.layer.kind != LayerKind::rms_norm && !each.affines.empty() && !each.uses.empty() &&
         std::ranges::none_of(each.uses, is_elsewhere);
}

/// Whether a parameter of its own, such as a LayerScale, has been merged with other weights of the layer.
bool is_merged_away(const ParameterUse& use, const PendingLayer& each, const FileParameters& parameters) {
  if (!use.stands_alone ||
      (!parameters.declared.contains(use.tensor) && !parameters.likely.contains(use.tensor)))
    return false;
  const auto is_another = [&](const TensorOrigin& tensor) {
    return tensor.name != use.tensor && parameters.declared.contains(tensor.name);
  };
  return use.kind == ParameterUse::Kind::absorbed ||
         (is_norm(each.layer.kind) && is_another(each.origin.factors) &&
          (each.layer.kind == LayerKind::rms_norm || is_another(each.origin.shifts)));
}

}  // namespace

void note_uses_folded(PendingLayer& layer, const PendingLayer& map, bool is_absorbed) {
  for (ParameterUse use : map.uses) {
    if (is_absorbed) use.kind = ParameterUse::Kind::absorbed;
    layer.uses.push_back(std::move(use));
  }
}

std::vector<std::string> freeze_what_cannot_train(PendingLayers& layers, const FileParameters& parameters) {
  Places places;
  for (const PendingLayer& each : layers) {
    for (const ParameterUse& use : each.uses) {
      auto& own = places[use.tensor];
      if (use.kind != ParameterUse::Kind::absorbed) own.emplace(use.place, use.slice);
    }
  }
  std::vector<std::string> notes;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    Layer& layer = layers[index].layer;
    // The file's norm has no factors or shifts to train.
    if (is_norm(layer.kind) && layer.tied == 0 && layers[index].uses.empty()) layer.frozen = true;
    for (const ParameterUse& use : layers[index].uses) {
      const std::string obstacle = obstacle_in(use, places, parameters);
      if (obstacle.empty() || !is_trained(layer)) continue;
      layer.frozen = true;
      notes.push_back(
          fmt::format("the import froze layer {} to keep the file's structure: {}", index, obstacle));
    }
    for (const ParameterUse& use : layers[index].uses) {
      if (is_trained(layer) && is_merged_away(use, layers[index], parameters))
        notes.push_back(fmt::format("{} is folded into layer {}, whose weights train in its place",
                                    quote(use.tensor), index));
    }
    if (is_trained(layer) && has_added_weights(layers[index]))
      notes.push_back(fmt::format("layer {} trains both factors and shifts, where the file has only {}",
                                  index, quote(layers[index].uses[0].tensor)));
  }
  for (const std::string& tensor : parameters.read) {
    const auto found = places.find(tensor);
    if (found == places.end() && parameters.declared.contains(tensor))
      notes.push_back(fmt::format("the parameter {} has become a constant, which training does not change",
                                  quote(tensor)));
    // A tensor that only scales the data or the outputs is nearly always a buffer, unless it marks tokens.
    if (found == places.end() && parameters.likely.contains(tensor) &&
        (parameters.has_attention || parameters.read_as_fixed.contains(tensor)))
      notes.push_back(fmt::format("the tensor {} is fixed in training, even if it is a parameter in PyTorch",
                                  quote(tensor)));
    if (found != places.end() && parameters.maybe_merged.contains(tensor) &&
        std::ranges::any_of(found->second,
                            [&](const auto& each) { return is_shared(found->second, each.first); }))
      notes.push_back(
          fmt::format("the uses of {} train apart, since its values are all equal, as in tensors that an "
                      "exporter has merged",
                      quote(tensor)));
  }
  return notes;
}

}  // namespace flatnet::onnx
