// Follows the file's tensors through the folds, so that trained weights can go back under their names.
#include <algorithm>
#include <cmath>

#include "formats/onnx/pending_layers.hpp"
#include "network/layers.hpp"
#include "network/origin.hpp"

namespace flatnet::onnx {
namespace {

void multiply_by_factors(std::vector<double>& gains, const std::vector<Affine>& affines) {
  gains.resize(affines.size(), 1);
  for (std::size_t c = 0; c < gains.size(); ++c) gains[c] *= static_cast<double>(affines[c].factor);
}

/// Returns PyTorch's name for the weights that go with a bias, as weight_ih_l0 does with bias_ih_l0, or "".
std::string weights_beside(std::string bias) {
  const std::size_t start = bias.rfind('.') + 1;
  const std::string own = bias.substr(start);
  if (own != "bias" && own != "in_proj_bias" && !own.starts_with("bias_ih") && !own.starts_with("bias_hh"))
    return {};
  return bias.replace(bias.find("bias", start), 4, "weight");
}

}  // namespace

void note_fold_after(PendingLayer& layer, const PendingLayer& map) {
  LayerOrigin& own = layer.origin;
  if (!has_matrix(layer.layer.kind) && own.factors.name.empty() && !map.origin.factors.name.empty()) {
    // The layer has no named factors, so it only prepares the inputs for those of `map`.
    own = map.origin;
    own.input_factors.resize(layer.affines.size(), 1);
    own.input_shifts.resize(layer.affines.size(), 0);
    for (std::size_t c = 0; c < layer.affines.size(); ++c) {
      own.input_shifts[c] += own.input_factors[c] * static_cast<double>(layer.affines[c].shift);
      own.input_factors[c] *= static_cast<double>(layer.affines[c].factor);
    }
    return;
  }
  multiply_by_factors(own.gains, map.affines);
  if (!own.shifts.name.empty()) return multiply_by_factors(own.shift_gains, map.affines);
  own.shifts = map.origin.shifts;
  own.shift_gains = map.origin.shift_gains;
  own.offsets = map.origin.offsets;
}

void note_fold_before(PendingLayer& matrix, const PendingLayer& map) {
  if (matrix.layer.groups > 1) {
    matrix.origin = {};
    return;
  }
  const std::size_t copies = matrix.layer.kind == LayerKind::dense ? map.shape.pixels() : 1;
  for (const Affine& affine : map.affines) {
    matrix.origin.input_factors.insert(matrix.origin.input_factors.end(), copies,
                                       static_cast<double>(affine.factor));
    matrix.origin.input_shifts.insert(matrix.origin.input_shifts.end(), copies,
                                      static_cast<double>(affine.shift));
  }
}

LayerOrigin finished_origin(const PendingLayer& layer, Shape input, std::span<const double> weights) {
  LayerOrigin origin = layer.origin;
  if (!origin.blocks.empty()) return origin;
  const std::vector<double> shifts = own_shifts(layer.layer, input, weights, origin);
  if (shifts.size() != origin.offsets.size()) origin.shifts = {};
  if (origin.shifts.name.empty()) origin.offsets = origin.shift_gains = {};
  for (std::size_t i = 0; i < origin.offsets.size(); ++i)
    origin.offsets[i] = shifts[i] - entry_or(origin.shift_gains, i, 1) * origin.offsets[i];
  for (const auto& [list, usual] : {std::pair{&origin.input_factors, 1},
                                    {&origin.input_shifts, 0},
                                    {&origin.gains, 1},
                                    {&origin.shift_gains, 1},
                                    {&origin.offsets, 0}}) {
    if (!std::ranges::all_of(*list, [](double value) { return std::isfinite(value); })) return {};
    if (std::ranges::count(*list, usual) == std::ssize(*list)) list->clear();
  }
  // PyTorch's exporters transpose the weights of a linear layer on more than two axes, and rename them.
  TensorOrigin& matrix = origin.factors;
  const bool is_renamed = matrix.name.starts_with("onnx::MatMul_") || matrix.name.starts_with("val_");
  std::string name = weights_beside(origin.shifts.name);
  if (!is_renamed || matrix.dims.size() != 2 || !matrix.axes.empty() || name.empty() || !origin.gains.empty())
    return origin;
  // Where the keys are not as wide as the queries, attention has three matrices for its one bias.
  const TensorOrigin& bias = origin.shifts;
  if (matrix.whole == 0 && bias.whole > 0) {
    if (!name.ends_with("in_proj_weight") || bias.dims != Dims{matrix.dims[1]} ||
        bias.whole != 3 * bias.dims[0])
      return origin;
    name.replace(name.rfind("in_proj"), 2, 1, "qkv"[bias.start / bias.dims[0]]);
  }
  matrix = {name,         {matrix.dims[1], matrix.dims[0]},       {1, 0},
            matrix.whole, matrix.whole > 0 ? 1 - matrix.axis : 0, matrix.start};
  return origin;
}

}  // namespace flatnet::onnx
