#include "run/validator.hpp"

#include <algorithm>
#include <cmath>

#include "core/basics.hpp"
#include "flatnet/ops.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"
#include "run/classes.hpp"

namespace flatnet {
namespace {

/// Under a cross-entropy, the network up to its logits, from which the loss cannot overflow.
FlatNetwork up_to_loss(const FlatNetwork& network, Loss loss) {
  std::vector<Layer> layers = seen_by_loss(network, loss).layers;
  Layer& last = layers.back();
  if (loss == Loss::binary_cross_entropy) last.activation = {};
  if (loss == Loss::cross_entropy) last = {.kind = LayerKind::activation, .sources = last.sources};
  return flatten(network.layer_shapes[0], std::move(layers), network.precision);
}

}  // namespace

bool has_classes(const FlatNetwork& network, Loss loss) {
  loss = resolve_loss(network, loss);
  return loss == Loss::cross_entropy ||
         (loss == Loss::binary_cross_entropy && network.layer_counts.back() == 1);
}

Validator::Validator(const FlatNetwork& network, const TrainOptions& options, const Device& device)
    : loss_(resolve_loss(network, options.loss)),
      huber_delta_(options.huber_delta),
      formula_(options.loss_formula),
      has_classes_(has_classes(network, loss_)),
      compiled_(up_to_loss(network, loss_), {}, device, options.schedule) {}

void Validator::attach(const Dataset& data, std::vector<double> row_weights) {
  const DType type = compiled_.plan().type();
  const DeviceInfo& device = compiled_.plan().device;
  Tensor inputs = data.inputs.type() == type ? data.inputs : data.inputs.to(Device::host()).to(type);
  // The training rows may take half of the memory. Inputs that stay where they are get streamed.
  if (inputs.size() * size_of(type) <= std::min(device.buffer_bytes, device.memory_bytes / 8))
    inputs = inputs.to(compiled_.device());
  const Tensor targets = data.targets.to(Device::host()).to(type);
  rows_ = {inputs, targets, Tensor::uninitialized(targets.extent(), type), std::move(row_weights),
           has_classes_ ? chosen_classes(targets) : std::vector<std::int64_t>{}};
}

template <class T>
double Validator::row_loss(std::span<const T> outputs, const T* targets) const {
  double sum = 0;
  if (loss_ == Loss::cross_entropy) {
    const double peak = std::ranges::max(outputs);
    double total = 0;
    for (const double logit : outputs) total += std::exp(logit - peak);
    const double log_total = std::log(total);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      sum += targets[i] == 0 ? 0 : targets[i] * (log_total - (outputs[i] - peak));
    return sum;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const double output = outputs[i];
    const double error = std::abs(output - targets[i]);
    if (loss_ == Loss::binary_cross_entropy) {
      sum += std::max(output, 0.0) + std::log1p(std::exp(-std::abs(output))) - targets[i] * output;
    } else if (loss_ == Loss::formula) {
      // The outputs have been replaced by their losses.
      sum += output;
    } else if (loss_ == Loss::huber) {
      sum += error <= huber_delta_ ? error * error / 2 : huber_delta_ * (error - huber_delta_ / 2);
    } else {
      sum += error * error;
    }
  }
  return sum / static_cast<double>(outputs.size());
}

Validator::Result Validator::measure(const Matrix& weights, const Shard& shard) {
  const Matrix outputs = rows_.outputs.matrix();
  const Matrix targets = rows_.targets.matrix();
  compiled_.load_weights(weights);
  compiled_.run({.rows = outputs.rows, .inputs = rows_.inputs.matrix(), .outputs = outputs}, workspace_);
  if (loss_ == Loss::formula) ops::map(formula_, {{"y", rows_.outputs}, {"t", rows_.targets}}, rows_.outputs);
  double loss = 0;
  with_real(outputs.type, [&]<class T>(T) {
    for (std::size_t row = 0; row < outputs.rows; ++row) {
      loss += (rows_.weights.empty() ? 1 : rows_.weights[row]) *
              row_loss<T>({outputs.row<T>(row), outputs.columns}, targets.row<T>(row));
    }
  });
  const auto rows = static_cast<double>(shard.all_rows(outputs.rows));
  loss = shard.sum(loss);
  if (!has_classes_) return {loss / rows, unmeasured};
  const std::vector<std::int64_t> chosen = chosen_classes(rows_.outputs, 0);
  double right = 0;
  for (std::size_t row = 0; row < chosen.size(); ++row) right += chosen[row] == rows_.classes[row] ? 1 : 0;
  return {loss / rows, shard.sum(right) / rows};
}

}  // namespace flatnet
