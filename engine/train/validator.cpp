#include "train/validator.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "dataset/classes.hpp"
#include "dataset/results.hpp"
#include "network/endings.hpp"
#include "train/device_trainer.hpp"

namespace flatnet {

bool has_classes(const FlatNetwork& network, Loss loss) {
  loss = resolve_loss(network, loss);
  return loss == Loss::cross_entropy ||
         (loss == Loss::binary_cross_entropy && network.layer_counts.back() == 1);
}

namespace {

Goal validation_goal(const TrainOptions& options, bool with_logits, const Dataset& data,
                     std::size_t outputs) {
  const TargetLoss loss{{options.loss, options.huber_delta, options.loss_formula},
                        holds_class_numbers(data.targets, outputs)};
  return {.task = task::Validation{loss, with_logits}, .sparse = data.inputs.is_sparse()};
}

}  // namespace

Validator::Validator(const FlatNetwork& network, const TrainOptions& options, const Device& device,
                     const Dataset& like)
    : report_scale_(report_scale_for(network, options.loss)),
      has_classes_(has_classes(network, options.loss)),
      compiled_(network, validation_goal(options, has_classes_, like, network.layer_counts.back()), device,
                options.schedule) {}

bool Validator::suits(const Dataset& data) const {
  const Plan& plan = compiled_.plan();
  return plan.goal.sparse == data.inputs.is_sparse() &&
         plan.goal.target_loss()->classes ==
             holds_class_numbers(data.targets, plan.network.layer_counts.back());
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
  rows_ = {.inputs = prepared(data.inputs),
           .targets = prepared(data.targets),
           .logits = {},
           .weights = std::move(row_weights),
           .classes = {}};
  if (!has_classes_) return;
  const std::size_t outputs = compiled_.plan().network.layer_counts.back();
  rows_.logits =
      Tensor::uninitialized({std::min(data.targets.rows(), compiled_.plan().launch_rows), outputs}, type);
  rows_.classes = target_classes(rows_.targets, outputs);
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
  const std::size_t most = prompt_launch_rows(plan);
  for (std::size_t first = 0; first < all.rows && !interrupt.is_set(); first += most) {
    Job job = all.of_rows({first, std::min(most, all.rows - first)});
    job.losses = losses_.matrix(compiled_.backend(), plan.type(), 2, job.rows);
    if (has_classes_) job.outputs = rows_.logits.matrix().row_range(0, job.rows);
    compiled_.run(job, workspace_);
    const std::vector<std::int64_t> chosen =
        has_classes_ ? chosen_classes(rows_.logits.view({0, job.rows}), 0) : std::vector<std::int64_t>();
    for (std::size_t row = 0; row < chosen.size(); ++row)
      right += chosen[row] == rows_.classes[first + row] ? 1 : 0;
    const std::vector<double> losses = download(job.losses.row_range(1, 1));
    for (std::size_t row = 0; row < job.rows; ++row)
      loss += (rows_.weights.empty() ? 1 : rows_.weights[first + row]) * losses[row];
  }
  interrupt.throw_if_set();
  const auto rows = static_cast<double>(shard.all_rows(all.rows));
  loss = shard.sum(loss) / (report_scale_ * report_scale_) / loss_divisor(plan, 1);
  if (!has_classes_) return {loss / rows, unmeasured};
  return {loss / rows, shard.sum(right) / rows};
}

}  // namespace flatnet
