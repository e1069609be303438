#include "network/origin.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

/// A layer's weights are factors, and then any shifts.
struct Parts {
  std::size_t factors;
  std::size_t shifts;
  std::size_t units;  ///< The number of factors for each input.
};

Parts parts_of(const Layer& layer, Shape input) {
  const std::size_t count = type_of(layer.kind).weight_count(layer, input);
  if (has_matrix(layer.kind))
    return {count - (layer.bias ? layer.units : 0), layer.bias ? layer.units : 0, layer.units};
  const bool has_shifts = layer.kind == LayerKind::scale_shift || layer.kind == LayerKind::layer_norm;
  return {has_shifts ? count / 2 : count, has_shifts ? count / 2 : 0, 1};
}

Shape input_of(const FlatNetwork& network, std::size_t layer) {
  return network.layer_shapes[network.layers[layer].sources[0]].step();
}

std::size_t size_of(const std::vector<std::size_t>& dims) {
  std::size_t size = 1;
  for (const std::size_t side : dims) size = saturating_product({size, side});
  return size;
}

/// Returns the sizes of the axes that `tensor.axes` orders.
std::vector<std::size_t> dims_by_group(const TensorOrigin& tensor) {
  std::vector<std::size_t> dims = tensor.dims;
  if (tensor.groups <= 1 || dims.empty()) return dims;
  dims[0] /= tensor.groups;
  dims.insert(dims.begin(), tensor.groups);
  return dims;
}

bool fits(const TensorOrigin& tensor, std::size_t count) {
  if (tensor.name.empty()) return true;
  std::vector<std::size_t> axes(dims_by_group(tensor).size());
  std::iota(axes.begin(), axes.end(), 0);
  const bool is_inside =
      tensor.whole == 0 || (tensor.axis < tensor.dims.size() && tensor.start < tensor.whole &&
                            tensor.dims[tensor.axis] <= tensor.whole - tensor.start);
  return is_inside && size_of(tensor.dims) == count && size_of(dims_by_group(tensor)) == count &&
         axes.size() <= 16 && (tensor.axes.empty() || std::ranges::is_permutation(tensor.axes, axes));
}

bool fits(const std::vector<Port>& ports, std::size_t count) {
  for (const Port& port : ports) {
    std::size_t size = 1;
    for (const std::int64_t side : port.dims)
      size = saturating_product({size, side == -1 ? 1 : static_cast<std::size_t>(side)});
    if (size == 0 || port.size == 0 || port.size > count || port.size % size != 0 ||
        std::ranges::count(port.dims, -1) > 1)
      return false;
    count -= port.size;
  }
  return ports.empty() || count == 0;
}

bool fits(const TensorBlock& block, const Parts& parts) {
  const std::size_t values = saturating_product({block.columns, parts.units});
  const std::size_t weights = parts.factors + parts.shifts;
  return values <= weights && block.row <= (weights - values) / parts.units &&
         size_of(block.dims) >= values && block.start <= size_of(block.dims) - values &&
         (block.offsets.empty() || block.offsets.size() == values);
}

/// Puts together the tensors of recurrent operators from the layers of their gates. It leaves out a tensor of
/// which the network lacks a block, as when no output needs one of two directions.
std::vector<NamedWeights> tensors_of_gates(const FlatNetwork& network, const Origin& origin) {
  std::map<std::string, std::vector<std::pair<std::size_t, const TensorBlock*>>> blocks;
  for (const LayerOrigin& layer : origin.layers) {
    for (const TensorBlock& block : layer.blocks) blocks[block.name].emplace_back(layer.layer, &block);
  }
  std::vector<NamedWeights> tensors;
  for (const auto& [name, parts] : blocks) {
    NamedWeights tensor{name, parts[0].second->dims, {}};
    const auto units_of = [&](std::size_t layer) {
      return parts_of(network.layers[layer], input_of(network, layer)).units;
    };
    std::size_t held = 0;
    for (const auto& [layer, block] : parts)
      held += block->dims == tensor.dims ? block->columns * units_of(layer) : 0;
    if (held < size_of(tensor.dims)) continue;
    tensor.values.resize(size_of(tensor.dims), NAN);
    for (const auto& [layer, block] : parts) {
      const std::size_t units = units_of(layer);
      for (std::size_t i = 0; i < block->columns * units && block->dims == tensor.dims; ++i) {
        const double weight = network.weights[network.weight_index[layer] +
                                              (block->row + i % block->columns) * units + i / block->columns];
        const double value = block->offsets.empty() ? weight : weight / 2 + block->offsets[i];
        // Two layers that hold one block must agree, or the tensor is left out.
        double& place = tensor.values[block->start + i];
        place = std::isnan(place) || place == value ? value : HUGE_VAL;
      }
    }
    if (std::ranges::all_of(tensor.values, [](double value) { return std::isfinite(value); }))
      tensors.push_back(std::move(tensor));
  }
  return tensors;
}

NamedWeights in_file_order(const TensorOrigin& tensor, const std::vector<double>& stored) {
  NamedWeights result{tensor.name, tensor.dims, stored};
  const std::vector<std::size_t> dims = dims_by_group(tensor);
  std::vector<std::size_t> strides(dims.size(), 1);
  for (std::size_t axis = strides.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  for (std::size_t i = 0; i < stored.size() && !tensor.axes.empty(); ++i) {
    std::size_t place = 0;
    for (std::size_t rest = i, k = tensor.axes.size(); k-- > 0; rest /= dims[tensor.axes[k]])
      place += rest % dims[tensor.axes[k]] * strides[tensor.axes[k]];
    result.values[place] = stored[i];
  }
  return result;
}

const TensorOrigin& origin_of(const NamedWeights& tensor, const LayerOrigin& layer) {
  return tensor.name == layer.factors.name ? layer.factors : layer.shifts;
}

/// Puts together the tensors whose slices are in several layers. It leaves out one of which the network lacks
/// a slice, or whose slices disagree.
std::vector<NamedWeights> tensors_of_slices(const FlatNetwork& network, const Origin& origin) {
  std::map<std::string, std::vector<std::pair<const TensorOrigin*, std::vector<double>>>> slices;
  for (const LayerOrigin& layer : origin.layers) {
    if (layer.factors.whole == 0 && layer.shifts.whole == 0) continue;
    for (NamedWeights& tensor : tensors_of(network, layer)) {
      if (const TensorOrigin& own = origin_of(tensor, layer); own.whole > 0)
        slices[own.name].emplace_back(&own, std::move(tensor.values));
    }
  }
  const auto whole_dims = [](const TensorOrigin& slice) {
    std::vector<std::size_t> dims = slice.dims;
    dims[slice.axis] = slice.whole;
    return dims;
  };
  std::vector<NamedWeights> tensors;
  for (const auto& [name, parts] : slices) {
    NamedWeights tensor{name, whole_dims(*parts[0].first), {}};
    std::size_t held = 0;
    bool are_alike = true;
    for (const auto& [slice, values] : parts) {
      held += values.size();
      are_alike = are_alike && whole_dims(*slice) == tensor.dims;
    }
    if (!are_alike || held < size_of(tensor.dims)) continue;
    tensor.values.resize(size_of(tensor.dims), NAN);
    for (const auto& [slice, values] : parts) {
      const std::size_t inner =
          size_of({slice->dims.begin() + static_cast<std::ptrdiff_t>(slice->axis) + 1, slice->dims.end()});
      const std::size_t run = slice->dims[slice->axis] * inner;
      for (std::size_t i = 0; i < values.size(); ++i) {
        double& place = tensor.values[(i / run * slice->whole + slice->start) * inner + i % run];
        place = std::isnan(place) || place == values[i] ? values[i] : HUGE_VAL;
      }
    }
    if (std::ranges::all_of(tensor.values, [](double value) { return std::isfinite(value); }))
      tensors.push_back(std::move(tensor));
  }
  return tensors;
}

}  // namespace

std::vector<double> own_shifts(const Layer& layer, Shape input, std::span<const double> weights,
                               const LayerOrigin& origin) {
  const Parts parts = parts_of(layer, input);
  std::vector<double> shifts(weights.begin() + static_cast<std::ptrdiff_t>(parts.factors), weights.end());
  for (std::size_t i = 0; i < parts.factors && !shifts.empty() && !origin.input_shifts.empty(); ++i) {
    const std::size_t row = i / parts.units;
    shifts[i % shifts.size()] -=
        weights[i] / entry_or(origin.input_factors, row, 1) * entry_or(origin.input_shifts, row, 0);
  }
  return shifts;
}

std::vector<NamedWeights> tensors_of(const FlatNetwork& network, const LayerOrigin& origin) {
  const Layer& layer = network.layers[origin.layer];
  const Parts parts = parts_of(layer, input_of(network, origin.layer));
  const auto weights =
      std::span(network.weights).subspan(network.weight_index[origin.layer], parts.factors + parts.shifts);
  std::vector<NamedWeights> tensors;
  if (!origin.factors.name.empty()) {
    std::vector<double> factors(parts.factors);
    for (std::size_t i = 0; i < factors.size(); ++i)
      factors[i] =
          weights[i] / entry_or(origin.input_factors, i / parts.units, 1) / entry_or(origin.gains, i, 1);
    tensors.push_back(in_file_order(origin.factors, factors));
  }
  if (!origin.shifts.name.empty()) {
    std::vector<double> shifts = own_shifts(layer, input_of(network, origin.layer), weights, origin);
    for (std::size_t i = 0; i < shifts.size(); ++i)
      shifts[i] = (shifts[i] - entry_or(origin.offsets, i, 0)) / entry_or(origin.shift_gains, i, 1);
    tensors.push_back(in_file_order(origin.shifts, shifts));
  }
  return tensors;
}

std::vector<std::string> imported_output_names(const Network& network) {
  std::vector<std::string> names;
  for (const Port& port : network.origin().outputs) {
    for (std::size_t i = 1; i <= port.size; ++i)
      names.push_back(port.size == 1 && port.name != "output" ? port.name
                                                              : fmt::format("{}_{}", port.name, i));
  }
  return names;
}

void Network::set_origin(Origin origin) {
  if (!fits(origin.inputs, inputs()) || !fits(origin.outputs, outputs()) ||
      origin.inputs.empty() != origin.outputs.empty())
    fail("the ports of its origin do not fit the network");
  for (const LayerOrigin& each : origin.layers) {
    check_layer_number(flat_, each.layer);
    const bool has_weights = weights_of(flat_, each.layer).count > 0;
    const Parts parts =
        has_weights ? parts_of(flat_.layers[each.layer], input_of(flat_, each.layer)) : Parts{};
    if (!has_weights || !fits(each.factors, parts.factors) || !fits(each.shifts, parts.shifts) ||
        !std::ranges::all_of(each.blocks, [&](const TensorBlock& block) { return fits(block, parts); }))
      fail("the tensors of its origin do not fit layer {}", each.layer);
  }
  origin_ = std::move(origin);
}

std::vector<NamedWeights> Network::named_weights() const {
  if (origin_.inputs.empty())
    fail("the network has no names for its weights, since it was not imported from ONNX");
  std::vector<NamedWeights> all = tensors_of_gates(flat_, origin_);
  std::ranges::move(tensors_of_slices(flat_, origin_), std::back_inserter(all));
  for (std::size_t index = 1; index < flat_.layers.size(); ++index) {
    const Layer& layer = flat_.layers[index];
    if (weights_of(flat_, index).count == 0) continue;
    const auto found = std::ranges::find(origin_.layers, index, &LayerOrigin::layer);
    const LayerOrigin own = found == origin_.layers.end() ? LayerOrigin{index} : *found;
    bool is_whole = !own.factors.name.empty() &&
                    (!own.shifts.name.empty() || parts_of(layer, input_of(flat_, index)).shifts == 0);
    if (!own.blocks.empty()) {
      is_whole = std::ranges::all_of(own.blocks, [&](const TensorBlock& block) {
        return std::ranges::count(all, block.name, &NamedWeights::name) > 0;
      });
    }
    for (NamedWeights& tensor : tensors_of(flat_, own)) {
      const auto twin = std::ranges::find(all, tensor.name, &NamedWeights::name);
      if (origin_of(tensor, own).whole > 0) {
        is_whole &= twin != all.end();
        continue;
      }
      const bool is_usable =
          std::ranges::all_of(tensor.values, [](double value) { return std::isfinite(value); }) &&
          (twin == all.end() || twin->values == tensor.values);
      is_whole &= is_usable;
      if (is_usable && twin == all.end()) all.push_back(std::move(tensor));
    }
    if (!is_whole && is_trained(layer))
      fail(
          "the imported file has no place for all the weights of layer {} ({}); freeze that layer before "
          "training",
          index, to_string(layer.kind));
  }
  return all;
}

}  // namespace flatnet
