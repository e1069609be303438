// Lets the steps of a sequence read constants. A constant must read some layer, and in a network on windows
// it reads the input's last step. A stream could not bring that back to the earlier steps, so a layer that
// works on each step gets a copy of the constant that reads the present step instead.
#include <algorithm>

#include "core/basics.hpp"
#include "formats/onnx/pending_layers.hpp"
#include "network/layers.hpp"

namespace flatnet::onnx {

std::size_t give_constants_to_steps(PendingLayers& layers, const std::set<std::size_t>& roots,
                                    std::size_t output) {
  if (roots.empty()) return output;
  PendingLayers result;
  std::vector<std::size_t> renamed(layers.size());
  std::vector<std::size_t> at_each_step(layers.size(), none);
  const std::size_t steps = layers[0].steps;
  const auto is_constant = [&](std::size_t layer) { return at_each_step[layer] != none; };
  for (std::size_t index = 0; index < layers.size(); ++index) {
    PendingLayer each = std::move(layers[index]);
    std::vector<std::size_t>& sources = each.layer.sources;
    const bool takes_one_step = index > 0 && !flatnet::type_of(each.layer.kind).crosses_steps;
    const bool may_be_copied = takes_one_step && each.uses.empty() && each.weights.empty();
    if (roots.contains(index)) {
      at_each_step[index] = renamed[sources[0]];
    } else if (may_be_copied && std::ranges::all_of(sources, is_constant)) {
      at_each_step[index] = result.size();
      result.push_back(each);
      result.back().steps = steps;
      for (std::size_t& source : result.back().layer.sources) source = at_each_step[source];
    }
    for (std::size_t& source : sources) {
      source = takes_one_step && each.steps == steps && is_constant(source) ? at_each_step[source]
                                                                            : renamed[source];
    }
    renamed[index] = result.size();
    result.push_back(std::move(each));
  }
  for (PendingLayer& each : result) each.layer.next = renamed[each.layer.next];
  layers = std::move(result);
  return renamed[output];
}

}  // namespace flatnet::onnx
