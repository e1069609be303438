// The loss over all the rows of a data set or of some terms, for a minimiser to work on.
#pragma once

#include "train/weight_objective.hpp"

namespace flatnet {

class FullBatch final : public WeightObjective {
 public:
  FullBatch(const PlanKeeper& plans, std::span<Feed> feeds, Ranks* ranks, Interrupt interrupt)
      : WeightObjective(plans, ranks, interrupt), device_(*plans.trainer()), feeds_(feeds) {}

  Tensor curvature(const Point& point) override;

 private:
  Gradient measure(std::vector<double>& reported) override;

  DeviceTrainer& device_;
  std::span<Feed> feeds_;
  Tensor jacobian_;
};

/// Returns the loss over all the feeds' rows, with its gradient by every weight. Appends each part's mean
/// loss, in the targets' units, to `reported`.
Gradient whole_gradient(DeviceTrainer& device, std::span<Feed> feeds, std::uint32_t dropout_key,
                        std::vector<double>& reported, Interrupt interrupt);

}  // namespace flatnet
