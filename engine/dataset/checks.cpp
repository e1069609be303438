#include "dataset/checks.hpp"

#include <algorithm>
#include <optional>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "dataset/classes.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

struct BadValue {
  std::size_t row;
  double value;
};

/// Returns the column's first value that is not a whole number from 0 to `end` - 1.
std::optional<BadValue> first_outside(const Tensor& column, std::size_t end) {
  const std::vector<double> values = column.to_vector<double>();
  const auto bad = std::ranges::find_if_not(values, [&](double value) {
    return value >= 0 && value < static_cast<double>(end) && value == std::floor(value);
  });
  return bad == values.end()
             ? std::nullopt
             : std::optional<BadValue>({static_cast<std::size_t>(bad - values.begin()), *bad});
}

}  // namespace

std::string extent_text(const Tensor& tensor) {
  return tensor.defined() ? to_string(tensor.extent()) : "missing";
}

void check_inputs(const char* operation, const Network& network, const Tensor& inputs) {
  if (!inputs.defined() || inputs.columns() != network.inputs())
    fail("{}: the inputs are {}, but the network takes rows of {}", operation, extent_text(inputs),
         network.inputs());
}

void check_outputs(const char* operation, const char* role, const Network& network, const Tensor& inputs,
                   const Tensor& outputs) {
  const Extent needed{inputs.rows(), network.outputs()};
  if (!outputs.defined() || outputs.extent() != needed)
    fail("{}: the {} are {}, but {} inputs need {}", operation, role, extent_text(outputs),
         to_string(inputs.extent()), to_string(needed));
}

void check_result(const char* operation, const char* role, const Tensor& result, Extent needed, DType type) {
  if (!result.defined() || result.extent() != needed)
    fail("{}: the {} are {}, but the inputs need {}", operation, role, extent_text(result),
         to_string(needed));
  if (result.type() != type)
    fail("{}: the {} are {}, but the network is {}", operation, role, to_string(result.type()),
         to_string(type));
}

void check_data(const char* operation, const Network& network, const Dataset& data) {
  check_inputs(operation, network, data.inputs);
  if (data.targets.is_sparse()) fail("{}: only the inputs may be sparse, not the targets", operation);
  // Such a column would pass for class numbers, with a class for each value of the whole sequence.
  if (const Shape shape = network.flat().layer_shapes.back(); shape.steps > 1 && data.targets.columns() == 1)
    fail("{}: there is one target for each row, but the network gives {}; end it in last() or reduce()",
         operation, to_string(shape));
  const Extent each_step{data.inputs.rows(), OutputSteps(network).count};
  if (data.targets.extent() != each_step || !data.targets.defined())
    check_outputs(operation, "targets", network, data.inputs, data.targets);
  const Extent column{data.inputs.rows(), 1};
  if (data.weights.defined() && data.weights.extent() != column && data.weights.extent() != each_step) {
    fail("{}: the row weights are {}, but they must be {}{}", operation, to_string(data.weights.extent()),
         to_string(column),
         each_step == column ? "" : fmt::format(", or {} for a weight at each step", to_string(each_step)));
  }
}

Dataset with_padding_cleared(const Network& network, Dataset data) {
  const std::size_t steps = network.flat().layer_shapes.back().steps;
  if (steps == 0 || !data.weights.defined()) return data;
  const std::vector<double> weights = weight_of_each_step(data.weights, steps);
  if (std::ranges::count(weights, 0) == 0) return data;
  const Tensor targets =
      data.targets.to(Device::host()).to(data.targets.type() == DType::f32 ? DType::f32 : DType::f64);
  const Tensor counts =
      ops::map("w != 0", {{"w", Tensor::from(weights, {weights.size(), 1})}}).to(targets.type());
  data.targets = ops::map("counts == 0 ? 0 : t", {{"t", by_step(targets, steps)}, {"counts", counts}})
                     .reshape(targets.extent());
  return data;
}

void check_class_numbers(const char* operation, const Network& network, const Tensor& targets,
                         const Shard& shard) {
  const OutputSteps outputs(network);
  if (!holds_class_numbers(targets, outputs)) return;
  if (const auto bad = first_outside(targets, outputs.width)) {
    if (outputs.count > 1) {
      fail(
          "{}: the network has {} outputs at each step, so one target for each step must be a class from 0 "
          "to {}, but step {} of row {} has {}; give padding the weight 0",
          operation, outputs.width, outputs.width - 1, bad->row % outputs.count,
          shard.place(bad->row / outputs.count), bad->value);
    }
    fail(
        "{}: the network has {} outputs, so one column of targets must hold classes from 0 to {}, but row {} "
        "has {}",
        operation, network.outputs(), network.outputs() - 1, shard.place(bad->row), bad->value);
  }
  if (outputs.width > limits::lookup_entries)
    fail("{}: class numbers serve for at most {} outputs", operation, limits::lookup_entries);
}

void check_embedded_numbers(const char* operation, const Network& network, const Tensor& inputs,
                            const Shard& shard) {
  const FlatNetwork& flat = network.flat();
  for (std::size_t index = 1; !inputs.is_sparse() && index < flat.layers.size(); ++index) {
    const Layer& layer = flat.layers[index];
    if (layer.kind != LayerKind::embedding) continue;
    for (const std::size_t place : encoded_places(layer, flat.layer_shapes[layer.sources[0]])) {
      const std::size_t input = input_behind(flat, layer.sources[0], place);
      if (const auto bad =
              input == none ? std::nullopt : first_outside(inputs.view({}, {input, 1}), layer.entries)) {
        fail("{}: layer {} looks input {} up, so that must be a whole number from 0 to {}, but row {} has {}",
             operation, index, input, layer.entries - 1, shard.place(bad->row), bad->value);
      }
    }
  }
}

}  // namespace flatnet
