#include "train/validator.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "dataset/classes.hpp"
#include "dataset/results.hpp"
#include "dataset/row_weights.hpp"
#include "network/endings.hpp"
#include "train/device_trainer.hpp"

namespace flatnet {

bool has_classes(const FlatNetwork& network, Loss loss) {
  loss = resolve_loss(network, loss);
  return loss == Loss::cross_entropy ||
         (loss == Loss::binary_cross_entropy && OutputSteps(network).width == 1);
}

namespace {

/// A plan stores one loss for each row, so it must apply the weights of a sequence's steps itself. The
/// weights of other rows are applied on the host.
Goal validation_goal(const TrainOptions& options, bool with_logits, const Dataset& data,
                     const FlatNetwork& network) {
  const TargetLoss loss{{options.loss, options.huber_delta, options.loss_formula},
                        holds_class_numbers(data.targets, network),
                        network.layer_shapes.back().steps > 0};
  return {.task = task::Validation{loss, with_logits}, .sparse = data.inputs.is_sparse()};
}

}  // namespace

Validator::Validator(const FlatNetwork& network, const TrainOptions& options, const Device& device,
                     const Dataset& like)
    : report_scale_(report_scale_for(network, options.loss)),
      has_classes_(has_classes(network, options.loss)),
      compiled_(network, validation_goal(options, has_classes_, like, network), device, options.schedule) {}

bool Validator::suits(const Dataset& data) const {
  const Plan& plan = compiled_.plan();
  return plan.goal.sparse == data.inputs.is_sparse() &&
         plan.goal.target_loss()->classes == holds_class_numbers(data.targets, plan.network);
}

void Validator::attach(const Dataset& data, std::vector<double> row_weights) {
  const DType type = compiled_.plan().type();
  const DeviceInfo& device = compiled_.plan().device;
  const auto prepared = [&](const Tensor& given) {
    const Tensor rows = given.type() == type ? given : given.to(Device::host()).to(type);
    // The training rows may take half of the memory. Rows that stay where they are get streamed.
    const bool fits = stored_bytes(rows) <= std::min(device.buffer_bytes, device.memory_bytes / 8);
    return fits ? rows.to(compiled_.device()) : rows;
  };
  const OutputSteps outputs(compiled_.plan().network);
  const bool weighs_steps = compiled_.plan().goal.target_loss()->weighted;
  Tensor targets = data.targets;
  if (weighs_steps) {
    row_weights.resize(targets.rows() * outputs.count, 1);
    targets = beside(targets, std::exchange(row_weights, {}), outputs.count, type);
  }
  rows_ = {.inputs = prepared(data.inputs),
           .targets = prepared(targets),
           .logits = {},
           .weights = std::move(row_weights),
           .classes = {},
           .counts = {}};
  if (!has_classes_) return;
  rows_.logits = Tensor::uninitialized(
      {std::min(data.targets.rows(), compiled_.plan().launch_rows), outputs.count * outputs.width}, type);
  rows_.classes = target_classes(rows_.targets.view({}, {0, data.targets.columns()}), outputs);
  rows_.counts.assign(rows_.classes.size(), true);
  if (!weighs_steps || !data.weights.defined()) return;
  rows_.counts.clear();
  for (const double weight : weight_of_each_step(data.weights, outputs.count))
    rows_.counts.push_back(weight > 0);
}

Validator::Result Validator::measure(const Matrix& weights, const Shard& shard, Interrupt interrupt) {
  const Plan& plan = compiled_.plan();
  const Job all{.rows = rows_.inputs.rows(),
                .inputs = rows_.inputs.stored(),
                .targets = rows_.targets.matrix(),
                .report_scale = report_scale_};
  compiled_.load_weights(weights);
  double loss = 0;
  double right = 0;
  const std::size_t steps = OutputSteps(plan.network).count;
  const std::size_t most = prompt_launch_rows(plan);
  for (std::size_t first = 0; first < all.rows && !interrupt.is_set(); first += most) {
    Job job = all.of_rows({first, std::min(most, all.rows - first)});
    job.losses = losses_.matrix(compiled_.backend(), plan.type(), 2, job.rows);
    if (has_classes_) job.outputs = rows_.logits.matrix().row_range(0, job.rows);
    compiled_.run(job, workspace_);
    const std::vector<std::int64_t> chosen =
        has_classes_ ? chosen_classes(by_step(rows_.logits.view({0, job.rows}), steps), 0)
                     : std::vector<std::int64_t>();
    for (std::size_t at = 0; at < chosen.size(); ++at)
      right += rows_.counts[first * steps + at] && chosen[at] == rows_.classes[first * steps + at] ? 1 : 0;
    const std::vector<double> losses = download(job.losses.row_range(1, 1));
    for (std::size_t row = 0; row < job.rows; ++row)
      loss += (rows_.weights.empty() ? 1 : rows_.weights[first + row]) * losses[row];
  }
  interrupt.throw_if_set();
  const auto rows = static_cast<double>(shard.all_rows(all.rows));
  loss = shard.sum(loss) / (report_scale_ * report_scale_) / loss_divisor(plan, 1);
  if (!has_classes_) return {loss / rows, unmeasured};
  const double counted = shard.sum(static_cast<double>(std::ranges::count(rows_.counts, true)));
  return {loss / rows, shard.sum(right) / counted};
}

}  // namespace flatnet
